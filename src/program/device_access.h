#pragma once

#include "program/backend.h"

namespace moesaic {

// DeviceAccess lets the host reach the operands of an op::GraphBreak where they lie in a device's own memory.
class DeviceAccess {
 public:
  // Both enqueue a copy of a buffer's first rows, in order with the launches. The host must leave its rows
  // alone until the next synchronize().
  virtual void download(BufferId buffer, int rows, BufferView to) = 0;
  virtual void upload(BufferId buffer, int rows, BufferView from) = 0;
  // Waits for all launches and copies so far.
  virtual void synchronize() = 0;
  // Returns the device's address of the buffer, which may be used between synchronize() and the next launch.
  virtual BufferView device_view(BufferId buffer) const = 0;

 protected:
  ~DeviceAccess() = default;
};

}  // namespace moesaic
