#pragma once

#include <memory>

// Gloo's TCP headers include this one, which Debian 12's libgloo-dev leaves out. It declares the two types
// that they need. libgloo takes them by reference, so each must remain a single smart pointer.
namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class WeakNonOwningPtr final {
  friend class NonOwningPtr<T>;

  std::weak_ptr<T> target_;
};

// The target's destructor waits for as long as one of these holds it.
template <typename T>
class NonOwningPtr final {
 public:
  NonOwningPtr() = default;
  explicit NonOwningPtr(const WeakNonOwningPtr<T>& weak) : target_(weak.target_.lock()) {}

  explicit operator bool() const { return target_ != nullptr; }

 private:
  std::shared_ptr<T> target_;
};

}  // namespace gloo
