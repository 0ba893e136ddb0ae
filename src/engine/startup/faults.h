#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace moesaic {

// Start-up stops at its first fault, and a preflight lists them all. Through this both run the same checks.
class Faults {
 public:
  Faults() = default;
  explicit Faults(std::vector<std::string>& list) : list_(&list) {}

  // Null if faults are thrown.
  std::vector<std::string>* list() const { return list_; }

  template <typename Step>
  void attempt(Step step) const {
    try {
      step();
    } catch (const std::runtime_error& fault) {  // an Error, or the file system's refusal
      if (list_ == nullptr) throw;
      list_->emplace_back(fault.what());
    }
  }

 private:
  std::vector<std::string>* list_ = nullptr;
};

}  // namespace moesaic
