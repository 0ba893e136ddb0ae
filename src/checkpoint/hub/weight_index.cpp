#include "checkpoint/hub/weight_index.h"

#include <algorithm>

#include "checkpoint/hub/names.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"

namespace moesaic::hub {
namespace {

constexpr std::string_view kStandardIndex = "model.safetensors.index.json";
constexpr std::string_view kModelSlimStem = "quant_model_weight";

std::set<std::string> files_named_in(const std::filesystem::path& index) {
  std::set<std::string> names;
  for (auto& [tensor, name] : read_weight_map(index)) {
    if (name.starts_with("./")) name.erase(0, 2);
    if (!is_inner_path(name)) fail("{}: {:?} is not a path inside the model's folder", index.string(), name);
    names.insert(std::move(name));
  }
  return names;
}

}  // namespace

IndexedWeights read_indexes(const std::filesystem::path& folder, const std::vector<std::string>& top_level) {
  const auto is_modelslims = [](const std::string& name) { return name.starts_with(kModelSlimStem); };
  if (std::ranges::count(top_level, kStandardIndex) > 0 && std::ranges::none_of(top_level, is_modelslims)) {
    return {.needed = files_named_in(folder / kStandardIndex), .with_unlisted = false};
  }
  IndexedWeights weights;
  for (const std::string& name : top_level) {
    if (!is_weight_index(name)) continue;
    try {
      (is_modelslims(name) ? weights.needed : weights.if_present).merge(files_named_in(folder / name));
    } catch (const Error&) {
      // The loader may not use this index, and names the fault if it does.
    }
  }
  return weights;
}

}  // namespace moesaic::hub
