#include "backend/cuda/execution/cuda_executable.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace moesaic::cuda {
namespace {

// A rank's program has some five segments for each layer. Their large steps gain least from CUDA graphs, and
// go without.
constexpr int kMaxCudaGraphs = 4096;
// This is room for the patches of a usual step.
constexpr std::size_t kPatchBytes = std::size_t{256} << 10;

std::size_t input_bytes(const MemoryPlan& plan, const DeviceBuffers& buffers) {
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (!buffers.is_input(static_cast<BufferId>(index))) continue;
    const std::size_t all = buffer.rows.count(plan.capacity) * buffer.row_bytes();
    bytes += (buffer.patched ? std::min(all, kPatchBytes) : all) + sizeof(uint4);
  }
  return bytes + sizeof(RowCounts);
}

template <typename T>
BufferView view_of(T* values) {
  return {reinterpret_cast<std::byte*>(values), 0};
}

}  // namespace

CudaExecutable::CudaExecutable(const Program& program, Plan plan, const LoadSettings& settings)
    : device_(settings.device),
      mode_(settings.mode),
      plan_(std::move(plan)),
      weights_(plan_, settings.options.absent_weights),
      buffers_(program, plan_),
      copies_(stream_, input_bytes(plan_, buffers_)),
      scratch_(allocate_on_device(scratch_bytes(plan_))),
      host_copies_(plan_.buffers.size()) {
  Binder binder(program, plan_, settings.options.fuse, buffers_, weights_, scratch_.get(), constants_);
  for (bool continues = false; const std::vector<Op>& ops : program.graphs) {
    const bool is_segment = std::exchange(continues, ends_in_break(ops)) || continues;
    graphs_.push_back({{binder, program, static_cast<GraphId>(graphs_.size())}, is_segment, Fence(stream_)});
  }
  patches_.reserve(std::size_t{2} * plan_.capacity[RowDomain::Sequences]);  // There are two block tables.
  weights_.load(device_, settings.threads);
  check(cudaStreamSynchronize(nullptr), "loading weights");
  capture_graphs(false);
}

void CudaExecutable::capture_graphs(bool segments) {
  if (mode_ == LaunchMode::Eager) return;
  use_device(device_);
  const auto is_wanted = [&](const Graph& graph) {
    return graph.is_segment == segments && graph.bound.has_kernels();
  };
  const auto wanted = static_cast<int>(std::ranges::count_if(graphs_, is_wanted));
  for (Graph& graph : graphs_) {
    if (is_wanted(graph)) graph.bound.capture(stream_, kMaxCudaGraphs / wanted);
  }
}

// The driver loads a kernel at its first launch, and may wait for the device while it holds a lock that other
// ranks need. That must not happen once the device can be waiting for them.
void CudaExecutable::set_watch(std::function<void()> watch) {
  use_device(device_);
  for (const Graph& graph : graphs_) graph.bound.load_kernels(stream_);
  stream_.watch = std::move(watch);
}

// The members are released on this device, once no launch uses them.
CudaExecutable::~CudaExecutable() {
  try {
    synchronize();
  } catch (const std::exception&) {
    cudaStreamSynchronize(stream_.get());  // The device has failed, or the watch has ended its work.
  }
}

BufferView CudaExecutable::host_view(BufferId buffer) const {
  const DeviceRows rows = buffers_.on_host(buffer);
  return {rows.data, rows.stride};
}

BufferView CudaExecutable::device_view(BufferId buffer) const {
  const DeviceRows rows = buffers_.on_device(buffer);
  return {rows.data, rows.stride};
}

BufferView CudaExecutable::view(BufferId buffer) {
  HostCopy& copy = host_copy(buffer);
  if (copy.last_use != nullptr) copy.last_use->wait();
  if (const int stale_rows = std::exchange(copy.stale_rows, 0); stale_rows > 0) {
    download(buffer, stale_rows, host_view(buffer));
    synchronize();
  }
  return host_view(buffer);
}

// The values are read from the host's copy when they are sent, so patches that overlap agree.
void CudaExecutable::patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) {
  std::int32_t* const kept = host_view(input).row<std::int32_t>(row) + first_column;
  std::ranges::copy(values, kept);
  patches_.push_back({view_of(kept), view_of(device_view(input).row<std::int32_t>(row) + first_column), 1,
                      static_cast<int>(values.size_bytes())});
}

void CudaExecutable::feed_back(BufferId input, int row, BufferId result, int result_row) {
  host_copy(input).feedback.push_back({view_of(device_view(result).row(result_row)),
                                       view_of(device_view(input).row(row)), 1, sizeof(std::int32_t)});
}

void CudaExecutable::send_inputs(const SharedOperands& operands, const RowCounts& counts) {
  use_device(device_);
  if (device_counts_ != counts)
    copies_.send(
        {view_of(&device_counts_.emplace(counts)), view_of(buffers_.device_counts()), 1, sizeof counts});
  for (const BufferId id : operands.inputs) {
    const Buffer& input = plan_[id];
    if (!input.patched)
      copies_.send(
          {host_view(id), device_view(id), input.rows.count(counts), static_cast<int>(input.row_bytes())});
  }
  for (const Move& patch : patches_) copies_.send(patch);
  patches_.clear();
  copies_.flush();
  for (const BufferId id : operands.inputs) {
    for (const Move& value : host_copy(id).feedback) copies_.add(value);
    host_copy(id).feedback.clear();
  }
  copies_.flush();
}

Event CudaExecutable::end_launch(const SharedOperands& operands, const RowCounts& counts, Fence& end) {
  for (const BufferId id : operands.sampled) {
    copy_rows(device_view(id), host_view(id), plan_[id].rows.count(counts), plan_[id].row_bytes(),
              cudaMemcpyDeviceToHost);
    host_copy(id).last_use = &end;
  }
  for (const BufferId id : operands.pinned) host_copy(id).last_use = &end;
  for (const BufferId id : operands.results) {
    host_copy(id).last_use = &end;
    host_copy(id).stale_rows = plan_[id].rows.count(counts);
  }
  end.record();
  return Event(end);
}

Event CudaExecutable::launch(GraphId id, const RowCounts& counts) {
  auto& [bound, is_segment, end] = graphs_[static_cast<std::size_t>(id)];
  send_inputs(bound.operands(), counts);
  bound.launch(counts, stream_);
  return end_launch(bound.operands(), counts, end);
}

JoinedGraphId CudaExecutable::join(std::span<const GraphId> graphs, const RowCounts& max_rows,
                                   std::function<void(std::size_t)> between) {
  use_device(device_);
  std::vector<const BoundGraph*> parts;
  SharedOperands operands;
  for (const GraphId id : graphs)
    operands.add(parts.emplace_back(&graphs_[static_cast<std::size_t>(id)].bound)->operands());
  const auto enqueue = [this, parts, max_rows, between = std::move(between)](bool branch) {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (index > 0) between(index - 1);
      parts[index]->enqueue(max_rows, stream_, branch);
    }
  };
  joined_graphs_.push_back(
      {enqueue, std::move(operands), Fence(stream_),
       mode_ == LaunchMode::Eager ? nullptr : capture(stream_.get(), [&] { enqueue(true); })});
  return static_cast<JoinedGraphId>(joined_graphs_.size() - 1);
}

Event CudaExecutable::launch(JoinedGraphId id, const RowCounts& counts) {
  JoinedGraph& graph = joined_graphs_[static_cast<std::size_t>(id)];
  send_inputs(graph.operands, counts);
  if (graph.captured) {
    check(cudaGraphLaunch(graph.captured.get(), stream_.get()), "launching a graph");
  } else {
    graph.enqueue(false);
  }
  device_counts_.reset();  // A dispatch counts its rows on the device.
  return end_launch(graph.operands, counts, graph.end);
}

// A copy to pageable memory waits inside the runtime, where nothing watches it.
void CudaExecutable::download(BufferId buffer, int rows, BufferView to) {
  if (stream_.watch) synchronize();
  copy_rows(device_view(buffer), to, rows, plan_[buffer].row_bytes(), cudaMemcpyDeviceToHost);
}

void CudaExecutable::upload(BufferId buffer, int rows, BufferView from) {
  copy_rows(from, device_view(buffer), rows, plan_[buffer].row_bytes(), cudaMemcpyHostToDevice);
}

void CudaExecutable::copy_rows(BufferView from, BufferView to, int rows, std::size_t row_bytes,
                               cudaMemcpyKind direction) {
  if (rows == 0 || row_bytes == 0) return;
  use_device(device_);
  // One flat copy is much faster than many short rows.
  check(from.stride == to.stride
            ? cudaMemcpyAsync(to.data, from.data, rows * from.stride, direction, stream_.get())
            : cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, row_bytes, rows, direction,
                                stream_.get()),
        "copying a buffer");
}

void CudaExecutable::synchronize() {
  use_device(device_);
  stream_.synchronize();
}

std::byte* CudaExecutable::allocate_pinned(std::size_t bytes) {
  use_device(device_);
  return pinned_.emplace_back(cuda::allocate_pinned(bytes)).get();
}

void CudaExecutable::move_rows(BufferView from, BufferView to, int rows, int row_bytes) {
  copies_.add({from, to, rows, row_bytes});
}

Event CudaExecutable::record() {
  use_device(device_);
  copies_.flush();
  recorded_.record();
  return Event(recorded_);
}

void CudaExecutable::load_over(const Weight& incoming, const Weight& evicted) {
  const PlacedWeight placed{incoming, weights_[evicted]};
  load_weights({&placed, 1}, device_, 1);
  check(cudaStreamSynchronize(nullptr), "loading an expert");
}

}  // namespace moesaic::cuda
