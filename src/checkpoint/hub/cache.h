#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/download.h"

namespace moesaic::hub {

// Manages one model's part of the cache that huggingface_hub keeps:
//
//   models--OWNER--NAME/blobs/HASH              a file's bytes; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a symbolic link to ../../blobs/HASH
//   models--OWNER--NAME/refs/REVISION           the commit that a branch or tag stood at, with no newline
//   .locks/models--OWNER--NAME/HASH.lock        under flock() while that blob is written or linked
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, const std::string& model);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  const std::filesystem::path& locks() const { return locks_; }
  // Returns the snapshot last recorded for `revision`, if it is complete.
  std::optional<std::filesystem::path> complete_snapshot(const std::string& revision,
                                                         Contents contents) const;

  std::vector<Download> missing_files(const std::string& commit, const std::vector<RemoteFile>& files) const;
  void record(const std::string& revision, const std::string& commit) const;

 private:
  std::optional<std::string> commit_of(const std::string& revision) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace moesaic::hub
