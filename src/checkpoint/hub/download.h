#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/client.h"
#include "checkpoint/hub/listing.h"

namespace moesaic::hub {

// Describes a file to fetch, and its places in a cache.
struct Download {
  RemoteFile file;
  std::filesystem::path lock;     // This file is locked with flock() while the others are written.
  std::filesystem::path partial;  // This file holds the bytes while they arrive.
  std::filesystem::path whole;    // The file gets this name once its size and hash are right.
  std::optional<std::filesystem::path> link;  // This symbolic link will point to `whole`.
};

// Fetches the files, several at once. A failure leaves what has arrived in place, for the next run to resume.
void download(Client& client, const std::string& model, const std::vector<Download>& downloads);
// Does the same, without a word, but takes only a header stub of each weight file.
void download_without_weights(Client& client, const std::string& model,
                              const std::vector<Download>& downloads);

}  // namespace moesaic::hub
