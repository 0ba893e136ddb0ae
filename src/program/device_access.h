#pragma once

#include <functional>
#include <memory>
#include <span>

#include "program/backend.h"

namespace moesaic {

// WeightSlots lets a weight that a device lacks take the memory of another of the same shape and format. A
// weight may change once between two launches.
class WeightSlots {
 public:
  // Later launches skip the weight's rows.
  virtual void evict(const Weight& weight) = 0;
  // Reads `incoming` into the memory of an evicted weight that no unfinished launch uses, and returns when it
  // is there. Any thread may call this while launches go on.
  virtual void load_over(const Weight& incoming, const Weight& evicted) = 0;
  // After load_over(), this makes later launches use `incoming`.
  virtual void admit(const Weight& incoming, const Weight& evicted) = 0;

 protected:
  ~WeightSlots() = default;
};

enum class JoinedGraphId : int {};

// DeviceAccess lets the host reach the operands of an op::GraphBreak where they lie in a device's own memory.
// All that it enqueues is in order with the launches.
class DeviceAccess {
 public:
  // Both enqueue a copy of a buffer's first rows. The host must leave its rows alone until the next
  // synchronize().
  virtual void download(BufferId buffer, int rows, BufferView to) = 0;
  virtual void upload(BufferId buffer, int rows, BufferView from) = 0;
  // Waits for all that has been enqueued.
  virtual void synchronize() = 0;
  virtual BufferView device_view(BufferId buffer) const = 0;

  // Returns host memory that the device can reach. It lives as long as the executable.
  virtual std::byte* allocate_pinned(std::size_t bytes) = 0;
  // Enqueues a copy between device memory and pinned memory. The copies before the next launch or record() go
  // together, in any order.
  virtual void move_rows(BufferView from, BufferView to, int rows, int row_bytes) = 0;
  // Returns an event that follows all that has been enqueued. It is valid until the next call.
  virtual Event record() = 0;

  // Every wait calls `watch` again and again, which may end it by throwing. Work that it waited for must then
  // end by itself.
  virtual void set_watch(std::function<void()> watch) = 0;
  // Prepares the graphs that end in a break, or follow one, for quick launches. Without this, the host starts
  // each of their kernels, which suits large steps.
  virtual void prepare_segments() = 0;
  // Makes one graph of several that continue each other, for steps of up to `max_rows`. After each but the
  // last, `between(index)` enqueues work whose sizes depend only on `max_rows`. It may be called for every
  // launch, or only once.
  virtual JoinedGraphId join(std::span<const GraphId> graphs, const RowCounts& max_rows,
                             std::function<void(std::size_t index)> between) = 0;
  virtual Event launch(JoinedGraphId graph, const RowCounts& counts) = 0;

  virtual WeightSlots& weight_slots() = 0;

 protected:
  ~DeviceAccess() = default;
};

}  // namespace moesaic
