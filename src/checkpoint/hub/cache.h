#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/listing.h"

namespace moesaic::hub {

// One model's part of the cache that huggingface_hub keeps:
//
//   models--OWNER--NAME/blobs/HASH              a file's bytes; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a symbolic link to ../../blobs/HASH
//   models--OWNER--NAME/refs/REVISION           the commit that a branch or tag stood at, with no newline
//   .locks/models--OWNER--NAME/HASH.lock        under flock() while that blob is written or linked
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, const std::string& model);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }
  std::filesystem::path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
  std::filesystem::path lock_file(const RemoteFile& file) const { return locks_ / (file.hash + ".lock"); }

  bool has_blob(const RemoteFile& file) const;
  bool has_link(const std::string& commit, const RemoteFile& file) const;

  // The snapshot last recorded for `revision`, if it has a config, a tokenizer and all of its weights. Other
  // clients fetch single files, so a snapshot's existence says little.
  std::optional<std::filesystem::path> complete_snapshot(const std::string& revision) const;

  void create_folders(const std::string& commit) const;
  void link(const std::string& commit, const RemoteFile& file) const;
  void record(const std::string& revision, const std::string& commit) const;

 private:
  std::optional<std::string> commit_of(const std::string& revision) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace moesaic::hub
