#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_set>
#include <vector>

namespace moesaic {

// Start-up stops at its first fault, while `moesaic inspect` lists them all. Through this handle both run the
// same checks. Copies share one list, and are for one thread.
class Diagnostics {
 public:
  // This handle lets every fault be thrown.
  Diagnostics() = default;
  // This handle appends faults to `list`, which must outlive it.
  explicit Diagnostics(std::vector<std::string>& list)
      : list_(&list), listed_(std::make_shared<std::unordered_set<std::string>>(list.begin(), list.end())) {}

  bool collects() const { return list_ != nullptr; }

  // Runs `step`, and returns false if it threw a fault that was collected. A message is listed only once,
  // since one setting may be at fault for many layers.
  template <typename Step>
  bool attempt(Step step) const {
    try {
      step();
      return true;
    } catch (const std::runtime_error& fault) {  // This includes the file system's errors.
      if (!collects()) throw;
      if (listed_->emplace(fault.what()).second) list_->emplace_back(fault.what());
      return false;
    }
  }

 private:
  std::vector<std::string>* list_ = nullptr;
  std::shared_ptr<std::unordered_set<std::string>> listed_;
};

}  // namespace moesaic
