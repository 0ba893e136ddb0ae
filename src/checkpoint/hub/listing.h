#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/hub/client.h"

namespace moesaic::hub {

struct RemoteFile {
  std::string name;
  std::uint64_t size = 0;
  // The SHA-256 of a file in large-file storage, or else its git blob id. It also names the file in the
  // cache.
  std::string hash;
};

// The files that serving needs, as of one commit.
struct Listing {
  std::string model;
  std::string commit;
  std::vector<RemoteFile> files;  // the weights come last
};

Listing fetch_listing(Client& client, const std::string& model, const std::string& revision);

// One line for a reply that was not a success. `subject` is the model or file that was asked for.
std::string explain_failure(const Reply& reply, const std::string& subject, const Settings& settings);

}  // namespace moesaic::hub
