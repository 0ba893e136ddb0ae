#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "comm/gloo/rendezvous.h"
#include "comm/net/tls_stream.h"

namespace moesaic::comm {

// Connects this node to each of the others, and returns the streams by their numbers. Every node calls this
// at the same time, and none returns before all the streams are idle. A node listens at `host` for those
// after it, with a random key that only the members learn. Throws an Error if a few attempts all fail.
std::map<std::size_t, TlsStream> connect_streams(const std::vector<std::string>& names, std::size_t self,
                                                 const std::string& host, Rendezvous& rendezvous);

}  // namespace moesaic::comm
