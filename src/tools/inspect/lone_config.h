#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/io/descriptor.h"

namespace moesaic {

// A LoneConfig is a config that `inspect` reads without a checkpoint.
class LoneConfig {
 public:
  // Returns the config, if `model` is any file or pipe but one of weights, or a folder that holds only a
  // config.json. Throws an Error if it is too large to be a config.
  static std::optional<LoneConfig> find(const std::filesystem::path& model);

  // Returns a regular file, which may be read many times.
  std::filesystem::path file() const;
  // Puts the name that the user gave in place of file().
  std::string with_given_name(std::string message) const;
  // Returns the config's folder, if that has weights or a description of their formats.
  std::optional<std::filesystem::path> checkpoint_folder() const;

 private:
  explicit LoneConfig(std::filesystem::path given);

  std::filesystem::path given_;
  Descriptor copy_;  // open only if `given_` is a pipe or a device
};

}  // namespace moesaic
