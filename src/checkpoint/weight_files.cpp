#include "checkpoint/weight_files.h"

#include <algorithm>
#include <string>

#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHubIndex = "model.safetensors.index.json";

bool is_index(const fs::path& file) { return file.string().ends_with(".safetensors.index.json"); }

bool has_stem(const fs::path& file, std::string_view stem) {
  return file.filename().string().starts_with(stem);
}

// Returns the weight files and indexes, in the order of their names.
std::vector<fs::path> list_candidates(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    // macOS leaves a hidden "._" file beside each file on a foreign disk.
    if (!has_stem(file, ".") && (file.extension() == ".safetensors" || is_index(file))) files.push_back(file);
  }
  // Mistral's second copy of the weights, and a LoRA adapter, have other names for their tensors.
  const auto is_foreign = [](const fs::path& file) {
    return has_stem(file, "consolidated") || has_stem(file, "adapter_model");
  };
  if (!std::ranges::all_of(files, is_foreign)) std::erase_if(files, is_foreign);
  std::ranges::sort(files);
  return files;
}

}  // namespace

WeightFiles find_weight_files(const fs::path& folder, std::string_view preferred_stem) {
  const std::vector<fs::path> all = list_candidates(folder);
  if (all.empty()) fail("{}: no weights here: expected {}*.safetensors", folder.string(), preferred_stem);
  const auto is_other = [&](const fs::path& file) { return !has_stem(file, preferred_stem); };
  WeightFiles files{.main = all};
  if (!std::ranges::all_of(all, is_other)) std::erase_if(files.main, is_other);

  if (const fs::path index = folder / kHubIndex; std::ranges::count(all, index) > 0) {
    // Beside a quantizer's files, this index may be left from the float model, and need not even be readable.
    const bool is_main = std::ranges::count(files.main, index) > 0;
    std::vector<fs::path> listed;
    try {
      listed = read_shard_index(index);
    } catch (const Error& fault) {
      if (is_main) throw;
      log::warning("{}; the checkpoint is opened without this file", fault.what());
    }
    const auto is_preferred = [&](const fs::path& file) { return !is_other(file) && fs::exists(file); };
    if (is_main || std::ranges::any_of(listed, is_preferred)) return {std::move(listed), index};
  }

  if (const auto index = std::ranges::find_if(files.main, is_index); index != files.main.end()) {
    if (const auto second = std::find_if(index + 1, files.main.end(), is_index); second != files.main.end()) {
      fail("{}: both {} and {} list weights; keep one", folder.string(), index->filename().string(),
           second->filename().string());
    }
    files.index = *index;
    files.main = read_shard_index(*files.index);
  }
  for (const fs::path& file : all) {
    const auto is_same = [&](const fs::path& main) {
      return main.lexically_normal() == file.lexically_normal();
    };
    if (!is_index(file) && std::ranges::none_of(files.main, is_same)) files.others.push_back(file);
  }
  return files;
}

}  // namespace moesaic
