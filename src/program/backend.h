#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "program/plan.h"

namespace moesaic {

struct Profile;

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

// A plan whose ops are bound to kernels and whose weights are loaded. It must not outlive its back end.
class Executable {
 public:
  virtual ~Executable() = default;

  // A shared buffer, in host memory. The host may write one that no op writes, and what it wrote stays. The
  // view of any other shows what the last replay left, and must be asked for again after the next.
  virtual BufferView view(BufferId buffer) = 0;
  // Computes the first `counts` rows of each domain, which must be within the plan's capacity.
  virtual Event launch(GraphId graph, const RowCounts& counts) = 0;

  // These move the first rows of any buffer but a cache to and from the host, at the buffer's own stride.
  virtual void copy_out(BufferId buffer, int rows, BufferView to);
  virtual void copy_in(BufferId buffer, int rows, BufferView from);
  // If so, view() serves for any buffer but a cache, and the host may write to it between replays.
  virtual bool in_host_memory() const { return false; }
  // For a back end that has DeviceMemory: where those rows lie in it, to be read or written there before the
  // next replay. Any other throws an Error.
  virtual BufferView read_on_device(BufferId buffer, int rows);
  virtual BufferView write_on_device(BufferId buffer, int rows);
  // Shares the indices below `count` among the threads that replay. The body must not throw.
  virtual void share_out(std::size_t count, const std::function<void(std::size_t index)>& body);
  // Until it is called again with null, replays add to the profile. A back end that cannot tell adds nothing.
  virtual void record_into(Profile* /*profile*/) {}
};

enum class WeightLayout {
  Plain,  // rows as the checkpoint has them
  Tiled,  // repacked at load into the back end's tiles
};

enum class LaunchMode {
  Replay,  // a list runs as a whole, as it was bound or captured
  Eager,   // the host starts each op in turn
};

// The memory of a back end that does not compute in the host's.
struct DeviceMemory {
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  std::size_t weight_bytes = 0;   // what a plan's weights would take of it
  std::size_t working_bytes = 0;  // and its buffers and the kernels' scratch
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "avx2".
  virtual std::string name() const = 0;
  virtual bool runs_fused_ops() const = 0;
  virtual std::optional<DeviceMemory> device_memory(const Plan& /*plan*/) const { return std::nullopt; }
  // Throws an Error for an op that the back end cannot run, or a weight that it cannot read.
  virtual std::unique_ptr<Executable> bind(Plan plan, WeightLayout layout) = 0;
};

}  // namespace moesaic
