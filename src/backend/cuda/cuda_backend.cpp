#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "backend/cuda/bound_graph.h"
#include "backend/cuda/kernels/memory.h"

namespace moesaic::cuda {
namespace {

// An allowance for graphs, constants and the kernels' own code.
constexpr std::size_t kOverheadBytes = std::size_t{512} << 20;
// A rank's plan has some five lists for each layer. Their large steps gain least from graphs, and go without.
constexpr int kMaxGraphs = 4096;

class CudaExecutable final : public Executable {
 public:
  // The device must be in use.
  CudaExecutable(Plan plan, int device, int threads, LaunchMode dispatch)
      : device_(device),
        plan_(std::move(plan)),
        weights_(plan_),
        buffers_(plan_),
        scratch_(allocate_on_device(scratch_bytes(plan_))),
        unread_rows_(plan_.buffers.size()) {
    Binder binder(plan_, buffers_, weights_, scratch_.get(), constants_);
    for (const std::vector<Stage>& stages : plan_.graphs) {
      binder.begin_graph(plan_.sequels.contains(static_cast<GraphId>(lists_.size())));
      lists_.emplace_back(binder, buffers_, stages);
    }
    weights_.load(device, threads);
    check(cudaStreamSynchronize(nullptr), "loading weights");
    if (dispatch == LaunchMode::Eager) return;
    for (BoundGraph& graph : lists_)
      graph.capture_graphs(streams_, kMaxGraphs / static_cast<int>(lists_.size()));
  }

  ~CudaExecutable() override { cudaSetDevice(device_); }  // for the members

  // A result crosses the bus only if the host asks for it.
  BufferView view(BufferId buffer) override {
    const DeviceRows rows = buffers_.on_host(buffer);
    const BufferView copy{rows.data, rows.stride};
    if (const int unread = std::exchange(unread_rows(buffer), 0); unread > 0) copy_out(buffer, unread, copy);
    return copy;
  }

  Event launch(GraphId id, const RowCounts& counts) override {
    use_device(device_);
    const BoundGraph& graph = lists_[static_cast<std::size_t>(id)];
    for (int domain = 0; domain < kRowDomains; ++domain)
      buffers_.host_counts()[domain] = counts[static_cast<RowDomain>(domain)];
    graph.launch(counts, streams_);
    for (const BufferId result : graph.results()) unread_rows(result) = plan_[result].rows.count(counts);
    check(cudaStreamSynchronize(streams_.main.get()), "running a step");
    return {};
  }

  void copy_out(BufferId buffer, int rows, BufferView to) override {
    if (buffers_.is_input(buffer)) return Executable::copy_out(buffer, rows, to);
    copy(to.data, buffers_.on_device(buffer).data, rows * to.stride, cudaMemcpyDeviceToHost);
  }

  void copy_in(BufferId buffer, int rows, BufferView from) override {
    if (buffers_.is_input(buffer)) return Executable::copy_in(buffer, rows, from);
    copy(write_on_device(buffer, rows).data, from.data, rows * from.stride, cudaMemcpyHostToDevice);
  }

  BufferView read_on_device(BufferId buffer, int /*rows*/) override { return original(buffer); }
  BufferView write_on_device(BufferId buffer, int rows) override {
    if (!buffers_.is_input(buffer)) unread_rows(buffer) = rows;
    return original(buffer);
  }

 private:
  int& unread_rows(BufferId buffer) { return unread_rows_[static_cast<std::size_t>(buffer)]; }

  // That of an input is the pinned copy, which the device can reach too.
  BufferView original(BufferId buffer) const {
    const DeviceRows rows = buffers_.is_input(buffer) ? buffers_.on_host(buffer) : buffers_.on_device(buffer);
    return {rows.data, rows.stride};
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, cudaMemcpyKind direction) const {
    if (bytes == 0) return;
    use_device(device_);
    check(cudaMemcpyAsync(to, from, bytes, direction, streams_.main.get()), "copying a buffer");
    check(cudaStreamSynchronize(streams_.main.get()), "copying a buffer");
  }

  const int device_;
  const Plan plan_;
  const Streams streams_;
  DeviceWeights weights_;
  DeviceBuffers buffers_;
  DeviceBlock scratch_;
  std::vector<DeviceBlock> constants_;
  std::vector<BoundGraph> lists_;
  std::vector<int> unread_rows_;  // of each buffer: those that are newer than the host's copy
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, int threads, LaunchMode dispatch)
      : device_(device), model_(open_device(device).name), threads_(threads), dispatch_(dispatch) {}

  std::string name() const override { return "CUDA (" + model_ + ")"; }
  bool runs_fused_ops() const override { return true; }

  std::optional<DeviceMemory> device_memory(const Plan& plan) const override {
    DeviceMemory memory{.weight_bytes = DeviceWeights::bytes_for(plan),
                        .working_bytes = plan.bytes + scratch_bytes(plan) + kOverheadBytes};
    use_device(device_);
    check(cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes), "measuring its memory");
    return memory;
  }

  // The weights have to be copied in any case, so they are always tiled on the way.
  std::unique_ptr<Executable> bind(Plan plan, WeightLayout /*layout*/) override {
    use_device(device_);
    return std::make_unique<CudaExecutable>(std::move(plan), device_, threads_, dispatch_);
  }

 private:
  const int device_;
  const std::string model_;
  const int threads_;
  const LaunchMode dispatch_;
};

}  // namespace

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Backend> make_backend(int threads, LaunchMode dispatch, int device) {
  return std::make_unique<CudaBackend>(device, threads, dispatch);
}

double measure_read_bandwidth() {
  constexpr std::size_t kBytes = std::size_t{4} << 30;
  constexpr int kTries = 10;
  open_device(0);
  const DeviceBlock memory = allocate_on_device(kBytes);
  check(cudaMemset(memory.get(), 0x5A, kBytes), "measuring its bandwidth");
  double least_seconds = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    const auto start = std::chrono::steady_clock::now();
    check(launch_read(memory.get(), kBytes, nullptr), "measuring its bandwidth");
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    least_seconds = std::min(least_seconds,
                             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return kBytes / least_seconds;
}

}  // namespace moesaic::cuda
