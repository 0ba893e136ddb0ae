#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/preview.h"

namespace moesaic::hub {

inline constexpr const char* kModelScopeBranch = "master";

// Manages one revision of a model in the cache that the modelscope client keeps. Its files are plain ones, in
//
//   models/OWNER--NAME/snapshots/REVISION   since version 1.38
//   [hub/][models/]OWNER/NAME               before, with "___" for each "." of NAME
//
// The older folders do not name their revision, so they stand only for the default branch.
class ModelScopeCache {
 public:
  ModelScopeCache(const std::filesystem::path& root, const std::string& model, const std::string& revision);

  std::optional<std::filesystem::path> complete_folder(Contents contents) const;
  // Returns the folder that a download goes to. An earlier, unfinished folder is preferred.
  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& locks() const { return scratch_; }
  // Downloads what folder() lacks.
  void fill(Client& client, const Wanted& wanted, const PreviewCheck& check) const;

 private:
  // Returns the downloads for those of `files` that the folder lacks. Removes its files that differ, so that
  // two commits never mix.
  std::vector<Download> make_way_for(const std::vector<RemoteFile>& files) const;

  std::vector<std::filesystem::path> candidates_;
  std::filesystem::path folder_;
  std::filesystem::path scratch_;  // for locks and partial files
  // This file exists while weights are missing. Their names alone do not tell, where some files are not
  // numbered.
  std::filesystem::path unfinished_mark_;
};

}  // namespace moesaic::hub
