#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "program/buffer.h"

namespace moesaic::comm {

struct SendList;

// A DeviceLink is one rank's end of a library, such as NCCL, that moves bytes between devices without the
// host. Every failure is an Error.
class DeviceLink {
 public:
  using DeviceId = std::array<char, 16>;   // the same in every process, and unique to a device
  using UniqueId = std::array<char, 128>;  // lets the ends find each other

  struct ConnectOptions {
    UniqueId id;
    int ranks, rank;
    // The staging memory must hold one exchange's sends and receives. Equal sends to neighbouring ranks count
    // once.
    std::size_t staging_bytes;
    // Every wait calls this again and again, and it may end the wait by throwing.
    std::function<void()> watch;
  };

  virtual ~DeviceLink() = default;

  // Names the library and its version, for the log.
  virtual std::string name() const = 0;
  virtual DeviceId device() const = 0;
  // Returns why the link cannot be used here, or an empty text if it can.
  virtual std::string obstacle() const = 0;
  // Returns what connect() will take of the device's memory.
  virtual std::size_t memory_bytes(std::size_t staging_bytes) const = 0;

  // One rank makes the id, and then all connect at once.
  virtual UniqueId make_unique_id() = 0;
  virtual void connect(ConnectOptions options) = 0;

  // Sends `sends[i]` out of `from` to rank `first + i`, and puts that rank's `receives[i]` into `to`. Both
  // views are of device memory. It returns when all has arrived. After a failure the link is of no more use.
  virtual void exchange(int first, std::span<const SendList> sends, std::span<const SendList> receives,
                        BufferView from, BufferView to) = 0;
};

}  // namespace moesaic::comm
