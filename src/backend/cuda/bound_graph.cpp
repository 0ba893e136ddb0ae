#include "backend/cuda/bound_graph.h"

#include <algorithm>
#include <bit>
#include <span>
#include <variant>

#include "backend/cuda/kernels/memory.h"

namespace moesaic::cuda {

BoundGraph::BoundGraph(Binder& binder, const DeviceBuffers& buffers, const Program& program, GraphId id)
    : capacity_(binder.plan.capacity), host_counts_(buffers.host_counts(id)) {
  const auto index = static_cast<std::size_t>(id);
  const std::vector<Op>& ops = program.graphs[index];
  for (const Op& op : ops) note_operands(op, buffers, binder.plan);

  binder.begin_graph(index > 0 && ends_in_break(program.graphs[index - 1]));
  for (const Stage& stage : binder.plan.graphs[index]) stages_.push_back(bind_stage(binder, stage));
  // The host reads a break's operands from device memory, so those that are inputs must be fetched too.
  if (ends_in_break(ops)) {
    for (const BufferId buffer : std::get<op::GraphBreak>(ops.back()).reads) binder.rows(buffer);
  }
  if (const std::vector<BufferId> inputs = binder.take_inputs(); has_kernels() || !inputs.empty())
    stages_.insert(stages_.begin(), {bind_fetch(binder, buffers, inputs)});
}

void BoundGraph::note_operands(const Op& op, const DeviceBuffers& buffers, const MemoryPlan& plan) {
  for (const auto& [id, access] : operands_of(op)) {
    const Buffer& buffer = plan[id];
    const bool written = access == Access::Write;
    const bool sets_grid = access == Access::SameRow || (written && buffer.role != BufferRole::Cache);
    if (sets_grid && !std::holds_alternative<op::GraphBreak>(op)) domains_.insert(buffer.rows.domain);

    if (buffers.is_input(id)) {
      if (std::ranges::count(pinned_buffers_, id) == 0) pinned_buffers_.push_back(id);
    } else if (written && buffer.role == BufferRole::Shared) {
      // The host always wants the sampled tokens, and so gets them without a second wait.
      const bool sampled = std::holds_alternative<op::Sample>(op);
      if (sampled) downloads_.push_back({buffer.rows, buffers.on_device(id), buffers.on_host(id)});
      (sampled ? pinned_buffers_ : results_).push_back(id);
    }
  }
}

Launch BoundGraph::bind_fetch(Binder& binder, const DeviceBuffers& buffers,
                              const std::vector<BufferId>& ids) const {
  std::vector<Input> inputs;
  for (const BufferId id : ids) {
    const Buffer& buffer = binder.plan[id];
    inputs.push_back({buffers.on_host(id).data, buffers.on_device(id),
                      static_cast<int>(ceil_div(buffer.row_bytes(), sizeof(uint4))),
                      static_cast<int>(buffer.rows.domain), buffer.rows.copies});
  }
  const FetchArguments arguments{reinterpret_cast<const int*>(host_counts_), buffers.device_counts(),
                                 binder.constant(inputs), static_cast<int>(inputs.size())};
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    std::size_t vectors = 0;
    for (const Input& input : inputs)
      vectors = std::max(vectors, static_cast<std::size_t>(input.vectors) * input.copies *
                                      max_rows[static_cast<RowDomain>(input.domain)]);
    return launch_fetch(arguments, vectors, stream);
  };
}

int BoundGraph::bucket_of(const RowCounts& counts) const {
  int rows = 1;
  for (const RowDomain domain : domains_) rows = std::max(rows, counts[domain]);
  return static_cast<int>(std::bit_width(static_cast<unsigned>(rows - 1)));
}

RowCounts BoundGraph::capacity_of(int bucket) const {
  RowCounts max_rows;
  for (int index = 0; index < kRowDomains; ++index) {
    const auto domain = static_cast<RowDomain>(index);
    max_rows[domain] = std::clamp(capacity_[domain], 1, 1 << bucket);
  }
  return max_rows;
}

void BoundGraph::enqueue(const RowCounts& max_rows, const Streams& streams, bool branch) const {
  constexpr std::string_view kDoing = "launching a kernel";
  for (const std::vector<Launch>& launches : stages_) {
    const std::size_t branches =
        branch ? std::min(std::max<std::size_t>(launches.size(), 1) - 1, streams.branches.size()) : 0;
    if (branches > 0) check(cudaEventRecord(streams.fork.get(), streams.main.get()), kDoing);
    for (std::size_t i = 0; i < branches; ++i)
      check(cudaStreamWaitEvent(streams.branches[i].stream.get(), streams.fork.get(), 0), kDoing);
    for (std::size_t i = 0; i < launches.size(); ++i) {
      const std::size_t lane = i % (branches + 1);
      check(launches[i](max_rows, (lane == 0 ? streams.main : streams.branches[lane - 1].stream).get()),
            kDoing);
    }
    for (const Streams::Branch& side : std::span(streams.branches).first(branches)) {
      check(cudaEventRecord(side.done.get(), side.stream.get()), kDoing);
      check(cudaStreamWaitEvent(streams.main.get(), side.done.get(), 0), kDoing);
    }
  }
}

void BoundGraph::capture(const Streams& streams, int max_buckets) {
  for (int bucket = 0; has_kernels() && bucket <= bucket_of(capacity_) && bucket < max_buckets; ++bucket) {
    cuda_graphs_.push_back(
        cuda::capture(streams.main.get(), [&] { enqueue(capacity_of(bucket), streams, true); }));
  }
}

void BoundGraph::launch(const RowCounts& counts, const Streams& streams) {
  const cudaStream_t stream = streams.main.get();
  if (has_kernels()) {
    wait();  // since the previous launch may still read the counts
    *host_counts_ = counts;
    if (const int bucket = bucket_of(counts); bucket < std::ssize(cuda_graphs_)) {
      check(cudaGraphLaunch(cuda_graphs_[bucket].get(), stream), "launching a graph");
    } else {
      enqueue(capacity_of(bucket), streams, false);
    }
  }
  for (const auto& [rows, from, to] : downloads_) {
    check(
        cudaMemcpyAsync(to.data, from.data, rows.count(counts) * from.stride, cudaMemcpyDeviceToHost, stream),
        "copying a buffer");
  }
  check(cudaEventRecord(end_.get(), stream), "launching a graph");
  in_flight_ = true;
}

bool BoundGraph::done() const {
  if (in_flight_ && cudaEventQuery(end_.get()) == cudaErrorNotReady) return false;
  wait();  // which reports a failure
  return true;
}

void BoundGraph::wait() const {
  if (in_flight_) check(cudaEventSynchronize(end_.get()), "running a step");
  in_flight_ = false;
}

}  // namespace moesaic::cuda
