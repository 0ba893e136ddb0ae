#include "checkpoint/hub/snapshot.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/hub/weight_index.h"
#include "core/error.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

// Returns 3 for "model-00001-of-00003.safetensors", and 1 for a file that is not a shard.
int shard_count(const std::string& name) {
  constexpr std::string_view kMark = "-of-";
  int count = 1;
  if (const std::size_t mark = name.rfind(kMark); mark != name.npos) {
    std::from_chars(name.data() + mark + kMark.size(), name.data() + name.size(), count);
  }
  return count;
}

bool has_all_shards(const std::vector<std::string>& names) {
  std::map<int, int> found_by_shard_count;
  for (const std::string& name : names) {
    if (is_weight_file(name) && is_needed_file(name, Contents::Model))
      ++found_by_shard_count[shard_count(name)];
  }
  for (const auto& [count, found] : found_by_shard_count) {
    if (found < count) return false;
  }
  return !found_by_shard_count.empty();
}

bool has_all_weights(const fs::path& snapshot) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot)) {
    if (entry.exists()) names.push_back(entry.path().filename());
  }
  try {
    const IndexedWeights weights = read_indexes(snapshot, names);
    if (weights.needed.empty()) return weights.with_unlisted && has_all_shards(names);
    return std::ranges::all_of(weights.needed,
                               [&](const std::string& name) { return fs::exists(snapshot / name); });
  } catch (const Error&) {
    return false;  // a download then replaces the index, or names its fault
  }
}

}  // namespace

bool has_size(const fs::path& file, std::uint64_t size) {
  std::error_code missing;
  return fs::file_size(file, missing) == size && !missing;
}

bool is_complete(const fs::path& folder, Contents contents) {
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  if (std::ranges::none_of(kVocabularyFiles, has)) return false;
  return contents == Contents::Tokenizer || (has("config.json") && has_all_weights(folder));
}

}  // namespace moesaic::hub
