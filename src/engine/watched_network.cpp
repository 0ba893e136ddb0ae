#include "engine/watched_network.h"

#include <numeric>
#include <utility>

#include "engine/watchdog.h"

namespace moesaic {
namespace {

// Bytes on their way cannot be observed, so an exchange counts as progress for as long as a link of 100 kB/s
// would need. The grace time lets a node that is stuck notice first, and so be named as the cause.
constexpr std::size_t kSlowestBytesPerMillisecond = 100;
constexpr std::chrono::milliseconds kExchangeGrace{1000};

}  // namespace

void WatchedNetwork::all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes,
                                std::byte* received, std::span<const std::size_t> received_bytes) {
  if (files_) files_->check();
  bytes_ = std::reduce(sent_bytes.begin(), sent_bytes.end()) +
           std::reduce(received_bytes.begin(), received_bytes.end());
  ++edges_;
  network_.all_to_all(sent, sent_bytes, received, received_bytes);
  ++edges_;
}

// A node never forwards the progress of other nodes, or nodes that all wait would keep each other alive.
bool WatchedNetwork::step_advances(bool computing) {
  const std::uint64_t edges = edges_;
  const bool remote_progress = remote_progress_.exchange(false);
  if (std::exchange(seen_edges_, edges) != edges) {
    since_edge_ = {};
    return true;  // The other nodes have seen these exchanges too, so nothing is announced.
  }
  since_edge_ += Watchdog::kTick;
  const bool exchanging = edges % 2 != 0;
  const auto allowance = kExchangeGrace + std::chrono::milliseconds(bytes_ / kSlowestBytesPerMillisecond);
  const bool advances_here = computing || (exchanging && since_edge_ <= allowance);
  if (advances_here) announce_();
  return advances_here || (exchanging && remote_progress);
}

}  // namespace moesaic
