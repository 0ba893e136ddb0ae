#include "checkpoint/hub/cache.h"

#include <unistd.h>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/snapshot.h"
#include "core/error.h"
#include "core/io/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model) {
  if (const std::size_t slash = model.find('/'); slash != model.npos) model.replace(slash, 1, "--");
  return "models--" + model;
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_hash(revision, kSha1Digits)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = read_file(ref).substr(0, kSha1Digits);
  if (!is_hash(commit, kSha1Digits)) return std::nullopt;
  return commit;
}

std::optional<fs::path> ModelCache::complete_snapshot(const std::string& revision, Contents contents) const {
  const auto commit = commit_of(revision);
  if (!commit || !is_complete(snapshot(*commit), contents)) return std::nullopt;
  return snapshot(*commit);
}

std::vector<Download> ModelCache::missing_files(const std::string& commit,
                                                const std::vector<RemoteFile>& files) const {
  std::vector<Download> missing;
  for (const RemoteFile& file : files) {
    const fs::path link = snapshot(commit) / file.name;
    if (has_size(link, file.size)) continue;
    missing.push_back({.file = file,
                       .lock = locks_ / (file.hash + ".lock"),
                       .partial = folder_ / "blobs" / (file.hash + ".incomplete"),
                       .whole = folder_ / "blobs" / file.hash,
                       .link = link});
  }
  return missing;
}

void ModelCache::record(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;  // So a complete cache may be read-only.
  const fs::path ref = folder_ / "refs" / revision;
  const fs::path draft = folder_ / fmt::format("ref.{}.incomplete", getpid());
  fs::create_directories(ref.parent_path());
  AppendFile file(draft);
  file.clear();
  file.append(commit);
  fs::rename(draft, ref);
}

}  // namespace moesaic::hub
