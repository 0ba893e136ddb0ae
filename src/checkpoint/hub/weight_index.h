#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace moesaic::hub {

// Lists the weight files that a model's indexes name, as paths within its folder.
struct IndexedWeights {
  std::set<std::string> needed;
  // A ModelSlim repository may keep the index of the float model that it was made from, and not its files.
  std::set<std::string> if_present;
  // Says whether .safetensors files at the top level count although no index names them. As in vLLM, they do
  // unless model.safetensors.index.json describes the model.
  bool with_unlisted = true;
};

// `top_level` names the repository's files, of which the indexes are in `folder`. Throws an Error if
// model.safetensors.index.json is malformed, or names a path outside the folder.
IndexedWeights read_indexes(const std::filesystem::path& folder, const std::vector<std::string>& top_level);

}  // namespace moesaic::hub
