#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/hub.h"

namespace moesaic::hub {

// A preview is a temporary folder with a repository's small files, and with header stubs in place of its
// weights. It opens with Evidence::Headers. No cache ever refers to it, and it is removed with this object.
class Preview {
 public:
  Preview(std::string model, const std::filesystem::path& parent);
  ~Preview();
  Preview(const Preview&) = delete;
  Preview& operator=(const Preview&) = delete;

  void add(Client& client, const std::vector<RemoteFile>& files);

  std::filesystem::path folder() const { return root_ / "files"; }
  // Returns the size that the added files have on the hub.
  std::uint64_t remote_bytes() const { return remote_bytes_; }
  // Puts the model's id in place of the folder, which means nothing to a message's reader.
  std::string with_model_id(std::string message) const;
  // Runs `step`, and does that to the message of an Error that it throws.
  void naming_model(const std::function<void()>& step) const;

 private:
  std::string model_;
  std::filesystem::path root_;
  std::optional<AppendFile> in_use_;  // The lock on this file ends with the process, however that ends.
  std::uint64_t remote_bytes_ = 0;
};

// Removes the previews in `parent` that this user's killed processes have left. What cannot be removed stays.
void remove_stale_previews(const std::filesystem::path& parent);

// Runs `check`, if there is one and a weight file is among the `missing`. `files` are all of the model's,
// besides the indexes.
void check_before_download(Client& client, const std::string& model, const Listing& listing,
                           std::vector<RemoteFile> files, const std::vector<Download>& missing,
                           const PreviewCheck& check);

}  // namespace moesaic::hub
