#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "program/program.h"

// What every back end offers: compile a program, load it, launch its graphs, and wait for them.
namespace moesaic {

class Profiler;
class ThreadPool;

// The end of a launch. It must not outlive its executable, and only one thread at a time may use the two.
class Event {
 public:
  // A back end's record of a launch that its device may still be running.
  class Source {
   public:
    virtual bool done() const = 0;
    virtual void wait() const = 0;

   protected:
    ~Source() = default;
  };

  Event() = default;  // already complete
  explicit Event(const Source& source) : source_(&source) {}

  // Both throw an Error if the device has failed.
  bool done() const { return source_ == nullptr || source_->done(); }
  void wait() const {
    if (source_ != nullptr) source_->wait();
  }

 private:
  const Source* source_ = nullptr;
};

// Reaches the operands of an op::GraphBreak where they lie in a device's own memory.
class DeviceAccess {
 public:
  // These enqueue a copy of a buffer's first rows, in order with the launches. The host must leave its rows
  // alone until the next synchronize().
  virtual void download(BufferId buffer, int rows, BufferView to) = 0;
  virtual void upload(BufferId buffer, int rows, BufferView from) = 0;
  // Waits for all launches and copies so far.
  virtual void synchronize() = 0;
  // The device's address of the buffer, to be used between synchronize() and the next launch.
  virtual BufferView device_view(BufferId buffer) const = 0;

 protected:
  ~DeviceAccess() = default;
};

// A compiled program whose weights are loaded. It must not outlive its back end.
class Executable {
 public:
  virtual ~Executable() = default;

  // Returns a shared buffer in host memory, once no unfinished launch needs it. The host may write a buffer
  // that no op writes, and what it wrote stays. A view must be asked for again after each launch.
  virtual BufferView view(BufferId buffer) = 0;
  // Starts the graph on the first `counts` rows of each domain, which must be within the capacity. Launches
  // run in order. A back end that computes on the host's threads returns a complete event.
  virtual Event launch(GraphId graph, const RowCounts& counts) = 0;
  // Null if the buffers are in host memory. Then view() also reaches the operands of a graph break.
  virtual DeviceAccess* device() = 0;
};

enum class WeightLayout {
  Plain,  // rows as the checkpoint has them
  Tiled,  // repacked at load into the back end's tiles
};

enum class LaunchMode {
  Replay,  // a graph runs as a whole, as it was bound or captured
  Eager,   // the host starts each op in turn
};

struct CompileOptions {
  WeightLayout layout = WeightLayout::Tiled;
  bool fuse = true;  // allows fused ops, if the back end has any
};

// The memory of a device that does not compute in the host's.
struct DeviceMemory {
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  std::size_t weight_bytes = 0;   // that a program's weights would take
  std::size_t working_bytes = 0;  // that its buffers and the kernels' scratch would take
};

// What a back end has made of a program, before it allocates a buffer or reads a weight.
struct CompiledProgram {
  Program program;  // as the back end's passes left it; buffers and graphs keep their ids
  bool fused = false;
  std::size_t buffer_bytes = 0;  // caches included
  std::optional<DeviceMemory> device_memory;
  // Allocates the buffers and reads the weights. It may be called once, and throws an Error for an op that
  // the back end cannot run or a weight that it cannot read.
  std::function<std::unique_ptr<Executable>()> load;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "avx2".
  virtual std::string name() const = 0;
  // Runs the back end's own passes, for steps of up to `capacity` rows.
  virtual CompiledProgram compile(Program program, const RowCounts& capacity,
                                  const CompileOptions& options) = 0;

  // This is true if attention rounds its queries and softmax weights to the KV cache's 16-bit type.
  virtual bool rounds_attention() const { return false; }
  // The host threads that run its graphs, which are idle between launches. Null if it has none.
  virtual ThreadPool* thread_pool() { return nullptr; }
  // Null if the back end cannot time its ops.
  virtual Profiler* profiler() { return nullptr; }
};

}  // namespace moesaic
