#pragma once

#include <cstdint>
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
  std::string url_path;  // from the hub's endpoint
};

// The files that serving needs, as of one commit.
struct Listing {
  std::string commit;             // empty on ModelScope
  std::vector<RemoteFile> files;  // the weights come last
};

Listing fetch_listing(Client& client, const Wanted& wanted);

// One line for a reply that was not a success. `subject` is the model or file that was asked for.
std::string explain_failure(const Reply& reply, const std::string& subject, const Settings& settings);

}  // namespace moesaic::hub
