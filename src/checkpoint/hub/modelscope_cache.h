#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/download.h"

namespace moesaic::hub {

inline constexpr const char* kModelScopeBranch = "master";

// One revision of a model in the cache that the modelscope client keeps. Its files are plain ones, in
//
//   models/OWNER--NAME/snapshots/REVISION   since version 1.38
//   [hub/][models/]OWNER/NAME               before, with "___" for each "." of NAME
//
// The older folders do not name their revision, so they stand only for the default branch.
class ModelScopeCache {
 public:
  ModelScopeCache(const std::filesystem::path& root, const std::string& model, const std::string& revision);

  std::optional<std::filesystem::path> complete_folder(Contents contents) const;
  // Where a download goes: the folder that has been begun, if there is one.
  const std::filesystem::path& folder() const { return folder_; }
  // Downloads what that folder lacks.
  void fill(Client& client, const Wanted& wanted) const;

 private:
  // What it lacks of these. Removes its files that differ, so that two commits never mix.
  std::vector<Download> make_way_for(const std::vector<RemoteFile>& files) const;

  std::vector<std::filesystem::path> candidates_;
  std::filesystem::path folder_;
  std::filesystem::path scratch_;  // for locks and partial files
  // Exists while weights are missing. Their names alone do not tell, where some files are not numbered.
  std::filesystem::path unfinished_mark_;
};

}  // namespace moesaic::hub
