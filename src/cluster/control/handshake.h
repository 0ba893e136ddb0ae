#pragma once

#include <memory>

#include "cluster/control/cluster.h"
#include "comm/net/acceptor.h"
#include "comm/net/link.h"

// These functions are the two ends of a call to the head's rpc port, up to the answer to the Hello.
// protocol.h has the frames.
namespace moesaic::control {

// Calls until the head has welcomed this node, and runs `io` meanwhile. Throws an Error if the head refuses,
// or at the ready timeout.
comm::Link call_head(comm::IoContext& io, const JoinOptions& options);

// Creates the secret's file if no secret is given. Throws an Error if it cannot do that, or cannot listen.
std::unique_ptr<comm::Acceptor> open_rpc_port(comm::IoContext& io, const JoinOptions& options,
                                              comm::Acceptor::OnArrival on_arrival);

}  // namespace moesaic::control
