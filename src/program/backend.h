#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>

#include "program/program.h"

// Every back end can compile a program, load it, launch its graphs, and wait for them.
namespace moesaic {

class DeviceAccess;
class Profiler;
class ThreadPool;

// An Event marks the end of a launch. It must not outlive its executable, and only one thread at a time may
// use the two.
class Event {
 public:
  // A Source is a back end's record of a launch that its device may still be running.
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

// An Executable is a compiled program whose weights are loaded. It must not outlive its back end.
class Executable {
 public:
  virtual ~Executable() = default;

  // Returns a shared buffer in host memory, once no unfinished launch needs it. The host may write a buffer
  // that no op writes, and what it wrote stays. A view must be asked for again after each launch.
  virtual BufferView view(BufferId buffer) = 0;
  // Writes part of a row of a patched input, for later launches. Only that part goes to a device.
  virtual void patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) {
    std::ranges::copy(values, view(input).row<std::int32_t>(row) + first_column);
  }
  // For the next launch, replaces the first i32 of an input's row with that of a shared result's row, as the
  // launches so far leave it. A device does this by itself, so the host need not wait for the result. The
  // host must have written the input already.
  virtual void feed_back(BufferId input, int row, BufferId result, int result_row) {
    *view(input).row<std::int32_t>(row) = *view(result).row<std::int32_t>(result_row);
  }
  // Starts the graph on the first `counts` rows of each domain, which must be within the capacity. Launches
  // run in order. A back end that computes on the host's threads returns a complete event.
  virtual Event launch(GraphId graph, const RowCounts& counts) = 0;
  // Returns whether that launch would wait for a device in the middle of the graph.
  virtual bool launch_waits(GraphId /*graph*/, const RowCounts& /*counts*/) const { return false; }
  // Returns null if the buffers are in host memory. In that case view() also reaches the operands of a graph
  // break.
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
  // A device leaves out these weights of routed experts, and skips their rows: see op::AwaitExperts.
  std::unordered_set<Weight> absent_weights = {};
};

// DeviceMemory describes a device that has its own memory, such as a GPU.
struct DeviceMemory {
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  std::size_t weight_bytes = 0;   // what the program's weights would take
  std::size_t working_bytes = 0;  // what its buffers and the kernels' scratch would take
};

// A compiled program has been through a back end's passes, but has no buffers or weights in memory yet.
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

  // Returns a name for logs and reports, such as "avx2".
  virtual std::string name() const = 0;
  // Runs the back end's own passes, for steps of up to `capacity` rows.
  virtual CompiledProgram compile(Program program, const RowCounts& capacity,
                                  const CompileOptions& options) = 0;

  // Returns the type that it gives to rows of RowFormat::Float.
  virtual FloatType activation_type() const { return FloatType::F32; }
  // Returns whether attention rounds its queries and softmax weights to 16 bits, unless the cache is f32.
  virtual bool rounds_attention() const { return false; }
  // Returns how far a matmul on FP8 rows may be off beyond f32's rounding, as a fraction of its largest
  // result.
  virtual double fp8_sum_error() const { return 0; }
  // Returns the host threads that run its graphs, or null if it has none. They are idle between launches.
  virtual ThreadPool* thread_pool() { return nullptr; }
  // Returns null if the back end cannot time its ops.
  virtual Profiler* profiler() { return nullptr; }
};

}  // namespace moesaic
