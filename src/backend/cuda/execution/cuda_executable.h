#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "backend/cuda/execution/bound_graph.h"
#include "backend/cuda/execution/copy_queue.h"
#include "program/device_access.h"

namespace moesaic::cuda {

struct LoadSettings {
  int device;
  int threads;  // which tile the weights
  LaunchMode mode;
  CompileOptions options;
};

// A launch never waits for the device: it takes a copy of its inputs, and enqueues them with the graph.
class CudaExecutable final : public Executable, public DeviceAccess, private WeightSlots {
 public:
  // The device must be in use.
  CudaExecutable(const Program& program, Plan plan, const LoadSettings& settings);
  ~CudaExecutable() override;

  BufferView view(BufferId buffer) override;
  void patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) override;
  void feed_back(BufferId input, int row, BufferId result, int result_row) override;
  Event launch(GraphId id, const RowCounts& counts) override;
  DeviceAccess* device() override { return this; }

  void download(BufferId buffer, int rows, BufferView to) override;
  void upload(BufferId buffer, int rows, BufferView from) override;
  void synchronize() override;
  BufferView device_view(BufferId buffer) const override;
  std::byte* allocate_pinned(std::size_t bytes) override;
  void move_rows(BufferView from, BufferView to, int rows, int row_bytes) override;
  Event record() override;
  void set_watch(std::function<void()> watch) override;
  void prepare_segments() override { capture_graphs(true); }
  JoinedGraphId join(std::span<const GraphId> graphs, const RowCounts& max_rows,
                     std::function<void(std::size_t)> between) override;
  Event launch(JoinedGraphId id, const RowCounts& counts) override;
  WeightSlots& weight_slots() override { return *this; }

  // A device link enqueues its own kernels with these.
  cudaStream_t stream() const { return stream_.get(); }
  const DeviceBuffers& buffers() const { return buffers_; }
  const MemoryPlan& plan() const { return plan_; }

 private:
  struct Graph {
    BoundGraph bound;
    bool is_segment;
    Fence end;
  };

  struct JoinedGraph {
    std::function<void(bool branch)> enqueue;
    SharedOperands operands;
    Fence end;
    CudaGraph captured;  // null if launches are eager
  };

  // This is the state of a shared buffer's copy on the host.
  struct HostCopy {
    const Fence* last_use = nullptr;  // by the device, which the host must wait for
    int stale_rows = 0;               // of a result
    std::vector<Move> feedback;
  };

  void evict(const Weight& weight) override { weights_.evict(weight, copies_); }
  void load_over(const Weight& incoming, const Weight& evicted) override;
  void admit(const Weight& incoming, const Weight& evicted) override {
    weights_.admit(incoming, evicted, copies_);
  }

  HostCopy& host_copy(BufferId buffer) { return host_copies_[static_cast<std::size_t>(buffer)]; }
  BufferView host_view(BufferId buffer) const;
  void capture_graphs(bool segments);
  void send_inputs(const SharedOperands& operands, const RowCounts& counts);
  Event end_launch(const SharedOperands& operands, const RowCounts& counts, Fence& end);
  void copy_rows(BufferView from, BufferView to, int rows, std::size_t row_bytes, cudaMemcpyKind direction);

  const int device_;
  const LaunchMode mode_;
  const Plan plan_;
  CommandStream stream_;
  DeviceWeights weights_;
  DeviceBuffers buffers_;
  CopyQueue copies_;
  DeviceBlock scratch_;
  std::vector<DeviceBlock> constants_;
  std::vector<PinnedBlock> pinned_;
  std::deque<Graph> graphs_;
  std::deque<JoinedGraph> joined_graphs_;
  Fence recorded_{stream_};
  std::vector<HostCopy> host_copies_;       // by buffer
  std::vector<Move> patches_;               // since the last launch
  std::optional<RowCounts> device_counts_;  // as far as the host knows them
};

}  // namespace moesaic::cuda
