#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/hub/client.h"
#include "checkpoint/hub/names.h"

namespace moesaic::hub {

struct Wanted {
  std::string model;
  std::string revision;
  Contents contents;
};

struct RemoteFile {
  std::string name;
  std::uint64_t size = 0;
  std::string hash;      // a SHA-256, or a git blob id
  std::string url_path;  // relative to the hub's endpoint
};

// Lists the files of a repository that serving may need, as of one commit.
struct Listing {
  std::string commit;               // empty on ModelScope
  std::vector<RemoteFile> indexes;  // these decide which of the weights are needed
  std::vector<RemoteFile> weights;
  std::vector<RemoteFile> others;
  bool has_gguf = false;
};

Listing fetch_listing(Client& client, const Wanted& wanted);

// Returns the files to fetch once the listing's indexes are in `folder`. This lists the subfolders that they
// name.
std::vector<RemoteFile> remaining_files(Client& client, const Wanted& wanted, Listing listing,
                                        const std::filesystem::path& folder);

// Returns one line for a reply that was not a success. `subject` is the model or file that was asked for.
std::string explain_failure(const Reply& reply, const std::string& subject, const Settings& settings);

}  // namespace moesaic::hub
