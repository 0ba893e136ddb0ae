#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <utility>
#include <vector>

#include "backend/cuda/bound_graph.h"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/passes/passes.h"
#include "program/device_access.h"
#include "program/passes/stages.h"

namespace moesaic::cuda {
namespace {

// An allowance for graphs, constants and the kernels' own code.
constexpr std::size_t kOverheadBytes = std::size_t{512} << 20;
// A rank's program has some five segments for each layer. Their large steps gain least from CUDA graphs, and
// go without.
constexpr int kMaxCudaGraphs = 4096;

class CudaExecutable final : public Executable, private DeviceAccess {
 public:
  // The device must be in use.
  CudaExecutable(const Program& program, Plan plan, bool fuse, int device, int threads, LaunchMode mode)
      : device_(device),
        plan_(std::move(plan)),
        weights_(plan_),
        buffers_(program, plan_),
        scratch_(allocate_on_device(scratch_bytes(plan_))),
        host_copies_(plan_.buffers.size()) {
    Binder binder(program, plan_, fuse, buffers_, weights_, scratch_.get(), constants_);
    for (int id = 0; id < std::ssize(program.graphs); ++id)
      graphs_.emplace_back(binder, buffers_, program, static_cast<GraphId>(id));
    weights_.load(device, threads);
    check(cudaStreamSynchronize(nullptr), "loading weights");
    if (mode == LaunchMode::Eager) return;
    const auto captured = static_cast<int>(std::ranges::count_if(graphs_, &BoundGraph::has_kernels));
    for (BoundGraph& graph : graphs_) graph.capture(streams_, kMaxCudaGraphs / std::max(1, captured));
  }

  // The members are released on this device, once no launch uses them.
  ~CudaExecutable() override {
    cudaSetDevice(device_);
    cudaStreamSynchronize(streams_.main.get());
  }

  BufferView view(BufferId buffer) override {
    const DeviceRows rows = buffers_.on_host(buffer);
    const BufferView pinned{rows.data, rows.stride};
    HostCopy& copy = host_copy(buffer);
    if (copy.last_user != nullptr) copy.last_user->wait();
    if (const int stale_rows = std::exchange(copy.stale_rows, 0); stale_rows > 0) {
      download(buffer, stale_rows, pinned);
      synchronize();
    }
    return pinned;
  }

  Event launch(GraphId id, const RowCounts& counts) override {
    use_device(device_);
    BoundGraph& graph = graphs_[static_cast<std::size_t>(id)];
    graph.launch(counts, streams_);
    for (const BufferId buffer : graph.pinned_buffers()) host_copy(buffer).last_user = &graph;
    for (const BufferId buffer : graph.results())
      host_copy(buffer).stale_rows = plan_[buffer].rows.count(counts);
    return Event(graph);
  }

  DeviceAccess* device() override { return this; }

 private:
  // The state of a shared buffer's pinned copy.
  struct HostCopy {
    const BoundGraph* last_user = nullptr;  // the host must wait for this graph before it touches the copy
    int stale_rows = 0;                     // a result crosses the bus only if the host asks for it
  };

  HostCopy& host_copy(BufferId buffer) { return host_copies_[static_cast<std::size_t>(buffer)]; }

  void download(BufferId buffer, int rows, BufferView to) override {
    copy_rows(device_view(buffer), to, rows, plan_[buffer].row_bytes(), cudaMemcpyDeviceToHost);
  }

  void upload(BufferId buffer, int rows, BufferView from) override {
    copy_rows(from, device_view(buffer), rows, plan_[buffer].row_bytes(), cudaMemcpyHostToDevice);
  }

  void synchronize() override {
    use_device(device_);
    check(cudaStreamSynchronize(streams_.main.get()), "running a step");
  }

  BufferView device_view(BufferId buffer) const override {
    const DeviceRows rows = buffers_.on_device(buffer);
    return {rows.data, rows.stride};
  }

  void copy_rows(BufferView from, BufferView to, int rows, std::size_t row_bytes,
                 cudaMemcpyKind direction) const {
    if (rows == 0 || row_bytes == 0) return;
    use_device(device_);
    const cudaStream_t stream = streams_.main.get();
    // One flat copy is much faster than many short rows.
    check(from.stride == to.stride
              ? cudaMemcpyAsync(to.data, from.data, rows * from.stride, direction, stream)
              : cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, row_bytes, rows, direction,
                                  stream),
          "copying a buffer");
  }

  const int device_;
  const Plan plan_;
  const Streams streams_;
  DeviceWeights weights_;
  DeviceBuffers buffers_;
  DeviceBlock scratch_;
  std::vector<DeviceBlock> constants_;
  std::deque<BoundGraph> graphs_;
  std::vector<HostCopy> host_copies_;  // by buffer
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, int threads, LaunchMode mode, FloatType activations)
      : device_(device),
        model_(open_device(device).name),
        threads_(threads),
        mode_(mode),
        activations_(activations) {}

  std::string name() const override { return "CUDA (" + model_ + ")"; }
  FloatType activation_type() const override { return activations_; }
  bool rounds_attention() const override { return true; }

  // The weights have to be copied in any case, so they are tiled on the way whatever layout is asked for.
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    run_passes(program, activations_, options);
    Plan plan = plan_in_stages(program, capacity, unpadded_stride);

    CompiledProgram compiled{.program = program,
                             .fused = options.fuse,
                             .buffer_bytes = plan.bytes,
                             .device_memory = memory_for(plan)};
    compiled.load = [this, program = std::move(program), plan = std::move(plan),
                     fuse = options.fuse]() mutable {
      use_device(device_);
      return std::make_unique<CudaExecutable>(program, std::move(plan), fuse, device_, threads_, mode_);
    };
    return compiled;
  }

 private:
  DeviceMemory memory_for(const Plan& plan) const {
    DeviceMemory memory{.weight_bytes = DeviceWeights::bytes_for(plan),
                        .working_bytes = plan.bytes + scratch_bytes(plan) + kOverheadBytes};
    use_device(device_);
    check(cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes), "measuring its memory");
    return memory;
  }

  const int device_;
  const std::string model_;
  const int threads_;
  const LaunchMode mode_;
  const FloatType activations_;
};

}  // namespace

constinit const Device kDevice{.name = "cuda",
                               .lm_head_rows = 32,
                               .count = device_count,
                               .make_backend =
                                   [](const BackendOptions& options) {
                                     return make_backend(options.threads, options.launch_mode, options.index);
                                   },
                               .make_link =
                                   [](int index, bool between_nodes) {
                                     // NCCL's ports check no secret, so they stay on loopback unless another
                                     // node has to reach them.
                                     if (!between_nodes) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
                                     return make_link(index);
                                   }};

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Backend> make_backend(int threads, LaunchMode mode, int device, FloatType activations) {
  return std::make_unique<CudaBackend>(device, threads, mode, activations);
}

double measure_read_bandwidth() {
  constexpr std::size_t kBytes = std::size_t{4} << 30;
  constexpr int kTries = 10;
  open_device(0);
  const DeviceBlock memory = allocate_on_device(kBytes);
  check(cudaMemset(memory.get(), 0x5A, kBytes), "measuring its bandwidth");
  double min_seconds = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    const auto start = std::chrono::steady_clock::now();
    check(launch_read(memory.get(), kBytes, nullptr), "measuring its bandwidth");
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    min_seconds = std::min(min_seconds,
                           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return kBytes / min_seconds;
}

}  // namespace moesaic::cuda
