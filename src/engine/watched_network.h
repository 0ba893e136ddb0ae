#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "comm/network.h"
#include "core/io/file_watch.h"

namespace moesaic {

// A WatchedNetwork adds two safeguards to a node's exchanges with the others. Nothing that was computed from
// a changed file leaves the node, and a wait for a node that is making progress is no stall.
class WatchedNetwork final : public comm::Network {
 public:
  // `files` may be null. `announce` must lead to note_remote_progress() on every other node, and return at
  // once.
  WatchedNetwork(comm::Network& network, std::shared_ptr<FileWatch> files, std::function<void()> announce)
      : network_(network), files_(std::move(files)), announce_(std::move(announce)) {}

  void all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                  std::span<const std::size_t> received_bytes) override;

  // Any thread may call this.
  void note_remote_progress() { remote_progress_ = true; }
  // The watchdog calls this at each tick, saying whether this node's own threads have made progress. Returns
  // whether the step as a whole has.
  bool step_advances(bool computing);

 private:
  comm::Network& network_;
  const std::shared_ptr<FileWatch> files_;
  const std::function<void()> announce_;
  std::atomic<std::uint64_t> edges_{0};  // counts starts and ends of exchanges, so it is odd during one
  std::atomic<std::size_t> bytes_{0};    // of the last exchange to begin
  std::atomic<bool> remote_progress_{false};

  // The watchdog's thread owns these.
  std::uint64_t seen_edges_ = 0;
  std::chrono::milliseconds since_edge_{0};
};

}  // namespace moesaic
