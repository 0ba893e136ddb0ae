#pragma once

#include <memory>
#include <vector>

#include "comm/device_link.h"
#include "comm/transfer.h"

namespace moesaic::comm {

// A DeviceExchange runs one rank's part of transfers in device memory, over a DeviceLink.
class DeviceExchange {
 public:
  // Every rank of the deployment calls this at once, and all get the same outcome: null, unless every link
  // can be used and has a device to itself. Each node logs the outcome.
  static std::unique_ptr<DeviceExchange> create(Communicator& communicator, int rank,
                                                std::unique_ptr<DeviceLink> link, std::size_t staging_bytes);

  DeviceExchange(const ParallelLayout& layout, int rank, std::unique_ptr<DeviceLink> connected)
      : layout_(layout),
        rank_(rank),
        link_(std::move(connected)),
        sends_(layout.ranks()),
        receives_(layout.ranks()) {}

  // On return `to` is filled, and no rank is reading `from` any more.
  void run(const Transfer& transfer, BufferView from, BufferView to);

 private:
  const ParallelLayout& layout_;
  const int rank_;
  const std::unique_ptr<DeviceLink> link_;
  std::vector<SendList> sends_, receives_;  // kept, so that a step does not allocate
};

}  // namespace moesaic::comm
