#pragma once

#include <memory>
#include <vector>

#include "comm/device_link.h"
#include "comm/transfer.h"

namespace moesaic::comm {

// Carries out one rank's part of transfers, in the devices' memory.
class DeviceExchange {
 public:
  // Every rank of the deployment calls this at once, and all come to the same end: null, unless every link
  // can be used and has a device to itself. Each node logs which it is.
  static std::unique_ptr<DeviceExchange> create(Communicator& communicator, int rank,
                                                std::unique_ptr<DeviceLink> link, std::size_t staging_bytes);

  DeviceExchange(const ParallelLayout& layout, int rank, std::unique_ptr<DeviceLink> connected)
      : layout_(layout),
        rank_(rank),
        link_(std::move(connected)),
        going_(layout.ranks()),
        coming_(layout.ranks()) {}

  // On return `to` is filled, and nobody is reading `from` any more.
  void carry(const Transfer& transfer, BufferView from, BufferView to);

 private:
  const ParallelLayout& layout_;
  const int rank_;
  const std::unique_ptr<DeviceLink> link_;
  std::vector<SendList> going_, coming_;  // kept from one transfer to the next, for their memory
};

}  // namespace moesaic::comm
