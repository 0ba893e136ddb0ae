#include "backend/cuda/bound_graph.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels/memory.h"

namespace moesaic::cuda {

BoundGraph::BoundGraph(Binder& binder, DeviceBuffers& buffers, const std::vector<Stage>& stages)
    : capacity_(binder.plan.capacity), stages_(1) {
  for (const Stage& stage : stages) {
    stages_.push_back(bind_stage(binder, stage));
    for_each_op(stage, [&](const Op& op) {
      for (const auto& [id, access] : operands_of(op)) {
        const Buffer& buffer = binder.plan[id];
        if (access == Access::SameRow || (access == Access::Write && buffer.role != BufferRole::Cache))
          domains_.insert(buffer.rows.domain);
        if (access == Access::Write && buffer.role == BufferRole::Shared) results_.push_back(id);
      }
    });
  }
  stages_.front().push_back(bind_fetch(binder, buffers));
}

Launch BoundGraph::bind_fetch(Binder& binder, DeviceBuffers& buffers) const {
  std::vector<Input> inputs;
  for (const BufferId id : binder.take_inputs()) {
    const Buffer& buffer = binder.plan[id];
    inputs.push_back({buffers.on_host(id).data, buffers.on_device(id),
                      static_cast<int>(ceil_div(buffer.row_bytes(), sizeof(uint4))),
                      static_cast<int>(buffer.rows.domain), buffer.rows.copies});
  }
  const FetchArguments arguments{buffers.host_counts(), buffers.device_counts(), binder.constant(inputs),
                                 static_cast<int>(inputs.size())};
  return [=](const RowCounts& most, cudaStream_t stream) {
    std::size_t vectors = 0;
    for (const Input& input : inputs)
      vectors = std::max(vectors, static_cast<std::size_t>(input.vectors) * input.copies *
                                      most[static_cast<RowDomain>(input.domain)]);
    return launch_fetch(arguments, vectors, stream);
  };
}

int BoundGraph::bucket_of(const RowCounts& counts) const {
  int rows = 1;
  for (const RowDomain domain : domains_) rows = std::max(rows, counts[domain]);
  return static_cast<int>(std::bit_width(static_cast<unsigned>(rows - 1)));
}

RowCounts BoundGraph::most_in(int bucket) const {
  RowCounts most;
  for (int index = 0; index < kRowDomains; ++index) {
    const auto domain = static_cast<RowDomain>(index);
    most[domain] = std::clamp(capacity_[domain], 1, 1 << bucket);
  }
  return most;
}

void BoundGraph::enqueue(const RowCounts& most, const Streams& streams, bool branch) const {
  constexpr std::string_view kDoing = "launching a kernel";
  for (const std::vector<Launch>& launches : stages_) {
    const std::size_t branches =
        branch ? std::min(std::max<std::size_t>(launches.size(), 1) - 1, streams.branches.size()) : 0;
    if (branches > 0) check(cudaEventRecord(streams.fork.get(), streams.main.get()), kDoing);
    for (std::size_t i = 0; i < branches; ++i)
      check(cudaStreamWaitEvent(streams.branches[i].stream.get(), streams.fork.get(), 0), kDoing);
    for (std::size_t i = 0; i < launches.size(); ++i) {
      const std::size_t lane = i % (branches + 1);
      check(launches[i](most, (lane == 0 ? streams.main : streams.branches[lane - 1].stream).get()), kDoing);
    }
    for (const Streams::Branch& side : std::span(streams.branches).first(branches)) {
      check(cudaEventRecord(side.done.get(), side.stream.get()), kDoing);
      check(cudaStreamWaitEvent(streams.main.get(), side.done.get(), 0), kDoing);
    }
  }
}

void BoundGraph::capture_graphs(const Streams& streams, int most) {
  for (int bucket = 0; bucket <= bucket_of(capacity_) && bucket < most; ++bucket) {
    cuda_graphs_.push_back(capture(streams.main.get(), [&] { enqueue(most_in(bucket), streams, true); }));
  }
}

void BoundGraph::launch(const RowCounts& counts, const Streams& streams) const {
  const int bucket = bucket_of(counts);
  if (bucket >= std::ssize(cuda_graphs_)) return enqueue(most_in(bucket), streams, false);
  check(cudaGraphLaunch(cuda_graphs_[bucket].get(), streams.main.get()), "launching a graph");
}

}  // namespace moesaic::cuda
