#include "checkpoint/hub/cache.h"

#include <unistd.h>

#include <charconv>
#include <map>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/names.h"
#include "core/error.h"
#include "core/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model) {
  if (const std::size_t slash = model.find('/'); slash != model.npos) model.replace(slash, 1, "--");
  return "models--" + model;
}

bool has_size(const fs::path& path, std::uint64_t size) {
  std::error_code missing;
  return fs::file_size(path, missing) == size && !missing;
}

// 3 for "model-00001-of-00003.safetensors", and 1 for a file that is not a shard.
int shard_count(const std::string& name) {
  constexpr std::string_view kMark = "-of-";
  int count = 1;
  if (const std::size_t mark = name.rfind(kMark); mark != name.npos) {
    std::from_chars(name.data() + mark + kMark.size(), name.data() + name.size(), count);
  }
  return count;
}

bool has_all_weights(const fs::path& snapshot) {
  std::map<int, int> found_by_shard_count;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") && is_needed_file(name) && entry.exists()) {
      ++found_by_shard_count[shard_count(name)];
    }
  }
  for (const auto& [count, found] : found_by_shard_count) {
    if (found < count) return false;
  }
  return !found_by_shard_count.empty();
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

bool ModelCache::has_blob(const RemoteFile& file) const { return has_size(blob(file), file.size); }

bool ModelCache::has_link(const std::string& commit, const RemoteFile& file) const {
  return has_size(snapshot(commit) / file.name, file.size);
}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_hash(revision, kSha1Digits)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = read_file(ref).substr(0, kSha1Digits);
  if (!is_hash(commit, kSha1Digits)) return std::nullopt;
  return commit;
}

std::optional<fs::path> ModelCache::complete_snapshot(const std::string& revision) const {
  const auto commit = commit_of(revision);
  if (!commit) return std::nullopt;
  fs::path folder = snapshot(*commit);
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  if (has("config.json") && (has("tokenizer.json") || has("tokenizer.model")) && has_all_weights(folder)) {
    return folder;
  }
  return std::nullopt;
}

void ModelCache::create_folders(const std::string& commit) const {
  for (const fs::path& folder : {folder_ / "blobs", snapshot(commit), locks_}) fs::create_directories(folder);
}

void ModelCache::link(const std::string& commit, const RemoteFile& file) const {
  const fs::path name = snapshot(commit) / file.name;
  fs::remove(name);
  fs::create_symlink(blob(file).lexically_relative(snapshot(commit)), name);
}

void ModelCache::record(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;  // which also lets a full cache be read-only
  const fs::path ref = folder_ / "refs" / revision;
  const fs::path draft = folder_ / fmt::format("ref.{}.incomplete", getpid());
  fs::create_directories(ref.parent_path());
  AppendFile file(draft);
  file.clear();
  file.append(commit);
  fs::rename(draft, ref);
}

}  // namespace moesaic::hub
