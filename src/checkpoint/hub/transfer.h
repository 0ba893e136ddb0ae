#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/hub/download.h"
#include "checkpoint/hub/download_progress.h"

namespace moesaic::hub {

// Returns how much of the file an earlier run, or another process, has left on the disk.
std::uint64_t bytes_held(const Download& item);

// Each of these takes the file's lock first. `counted` is what `progress` already counts of the file.
void fetch_file(Client& client, const std::string& model, const Download& item, std::uint64_t counted,
                DownloadProgress& progress);
void link_file(Pacer& pacer, const Download& item, DownloadProgress& progress);

// Writes the header stub (see Evidence) of a safetensors file to `item.whole`, and fetches no more than that.
void fetch_header_stub(Client& client, const std::string& model, const Download& item,
                       DownloadProgress& progress);

}  // namespace moesaic::hub
