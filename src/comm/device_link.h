#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "program/buffer.h"

namespace moesaic::comm {

struct SendList;

// One rank's end of a way to move bytes from device to device, past the host. Every failure is an Error.
class DeviceLink {
 public:
  using DeviceId = std::array<char, 16>;  // the same in every process, and for no two devices
  using Ticket = std::array<char, 128>;   // by which the ends find each other

  virtual ~DeviceLink() = default;

  // For the log.
  virtual std::string name() const = 0;
  virtual DeviceId device() const = 0;
  // Why it cannot be used here, or nothing if it can.
  virtual std::string obstacle() const = 0;
  // What connect() will take of the device's memory.
  virtual std::size_t memory_bytes(std::size_t staging_bytes) const = 0;

  struct Party {
    Ticket ticket;
    int ranks, rank;
    std::size_t
        staging_bytes;  // for one exchange's send lists, going and coming; alike neighbours count once
    std::function<void()> watch;  // called again and again during every wait, which it may end by throwing
  };

  // One rank issues the ticket, and then all connect at once.
  virtual Ticket issue_ticket() = 0;
  virtual void connect(Party party) = 0;

  // Rank `first + i` takes `going[i]` out of `from`, and gives `coming[i]` to `to`. Both views are of the
  // device's memory. It returns when all has arrived. After a failure the link is of no more use.
  virtual void exchange(int first, std::span<const SendList> going, std::span<const SendList> coming,
                        BufferView from, BufferView to) = 0;
};

}  // namespace moesaic::comm
