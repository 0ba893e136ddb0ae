#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace moesaic {

// `moesaic bench` times this model when it is given no model: four layers of Qwen3-30B-A3B's shape, with
// random W8A8 weights. It is a checkpoint of 2.6 GB in the temporary folder, for as long as this object
// lives.
class SyntheticModel {
 public:
  // The tensors follow the sizes in `overrides`, the JSON object of --hf-overrides.
  explicit SyntheticModel(const std::optional<std::string>& overrides);
  ~SyntheticModel();
  SyntheticModel(const SyntheticModel&) = delete;
  SyntheticModel& operator=(const SyntheticModel&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

 private:
  void remove() const;

  std::filesystem::path folder_;
};

}  // namespace moesaic
