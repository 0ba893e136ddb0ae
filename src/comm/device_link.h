#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "comm/transfer.h"
#include "program/device_access.h"

namespace moesaic::comm {

// A link takes this much of its device's memory, beside its library's own.
struct LinkMemory {
  // This holds one transfer's sends and receives. Equal sends to neighbouring ranks count once.
  std::size_t staging_bytes = 0;
  std::size_t padded_bytes = 0;  // holds all that a padded dispatch and its combine keep
};

// A DeviceLink is one rank's end of a library, such as NCCL, that moves bytes between devices without the
// host. Every failure is an Error, after which the link is of no more use.
class DeviceLink {
 public:
  using DeviceId = std::array<char, 16>;   // the same in every process, and unique to a device
  using UniqueId = std::array<char, 128>;  // lets the ends find each other

  static constexpr int kMaxPaddedRanks = 256;

  struct ConnectOptions {
    UniqueId id;
    Rank rank;
    LinkMemory memory;
    // Every wait calls this again and again, and it may end the wait by throwing.
    std::function<void()> watch;
  };

  virtual ~DeviceLink() = default;

  // Names the library and its version, for the log.
  virtual std::string name() const = 0;
  virtual DeviceId device() const = 0;
  // Returns why the link cannot be used here, or an empty text if it can.
  virtual std::string obstacle() const = 0;
  // Returns all that it will take of the device's memory.
  virtual std::size_t memory_bytes(const LinkMemory& memory) const = 0;

  // One rank makes the id, and then all connect at once.
  virtual UniqueId make_unique_id() = 0;
  virtual void connect(ConnectOptions options) = 0;
  // The link then enqueues its work in order with that executable's launches, and watches its waits. The
  // executable must be of the link's device, and be destroyed first.
  virtual void attach(DeviceAccess& executable) = 0;

  // Both views are of device memory.
  virtual void enqueue(const Transfer& transfer, BufferView from, BufferView to) = 0;
  // These are the padded forms that program/segment_runner.h describes.
  virtual void enqueue_padded(const op::MoeDispatch& op, const RowCounts& bound) = 0;
  virtual void enqueue_padded(const op::MoeCombine& op) = 0;
};

// Every rank of the deployment calls this at once, and all get the same outcome: null, unless every link can
// be used and has a device to itself. Each node logs the outcome.
std::unique_ptr<DeviceLink> connect_link(Communicator& communicator, int rank,
                                         std::unique_ptr<DeviceLink> link, const LinkMemory& memory);

}  // namespace moesaic::comm
