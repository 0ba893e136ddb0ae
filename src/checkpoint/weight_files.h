#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace moesaic {

// Lists the safetensors files of a folder that may hold a checkpoint's tensors.
struct WeightFiles {
  std::vector<std::filesystem::path> main;
  std::optional<std::filesystem::path> index;  // This index lists `main`.
  // These lie beside the main files, and only their tensors tell whether they add to them.
  std::vector<std::filesystem::path> others;
};

// As in vLLM, model.safetensors.index.json names all the files. Without it, the main ones are those whose
// names start with `preferred_stem`, if there are any, or those that an index of such a name lists.
WeightFiles find_weight_files(const std::filesystem::path& folder, std::string_view preferred_stem);

}  // namespace moesaic
