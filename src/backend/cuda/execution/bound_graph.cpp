#include "backend/cuda/execution/bound_graph.h"

#include <algorithm>
#include <bit>
#include <span>
#include <variant>

namespace moesaic::cuda {
namespace {

constexpr int kRowDomains = sizeof(RowCounts) / sizeof(int);

}  // namespace

void SharedOperands::add(const SharedOperands& other) {
  for (const auto list :
       {&SharedOperands::inputs, &SharedOperands::pinned, &SharedOperands::sampled, &SharedOperands::results})
    (this->*list).insert((this->*list).end(), (other.*list).begin(), (other.*list).end());
}

BoundGraph::BoundGraph(Binder& binder, const Program& program, GraphId id) : capacity_(binder.plan.capacity) {
  const auto index = static_cast<std::size_t>(id);
  const std::vector<Op>& ops = program.graphs[index];
  for (const Op& op : ops) note_operands(op, binder.plan);

  binder.begin_graph(index > 0 && ends_in_break(program.graphs[index - 1]));
  for (const Stage& stage : binder.plan.graphs[index]) stages_.push_back(bind_stage(binder, stage));
  // The host reads a break's operands from device memory, so those that are inputs must be sent too.
  if (ends_in_break(ops)) {
    for (const BufferId buffer : std::get<op::GraphBreak>(ops.back()).reads) binder.rows(buffer);
  }
  operands_.inputs = binder.take_inputs();
}

void BoundGraph::note_operands(const Op& op, const MemoryPlan& plan) {
  const auto* const sample = std::get_if<op::Sample>(&op);
  if (sample != nullptr) operands_.pinned.insert(operands_.pinned.end(), {sample->edits, sample->masks});
  for (const auto& [id, access] : operands_of(op)) {
    const Buffer& buffer = plan[id];
    const bool written = access == Access::Write;
    const bool sets_grid = access == Access::SameRow || (written && buffer.role != BufferRole::Cache);
    if (sets_grid && !std::holds_alternative<op::GraphBreak>(op)) domains_.insert(buffer.rows.domain);
    if (written && buffer.role == BufferRole::Shared)
      (sample != nullptr ? operands_.sampled : operands_.results).push_back(id);
  }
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

void BoundGraph::enqueue(const RowCounts& max_rows, const CommandStream& stream, bool branch) const {
  constexpr std::string_view kDoing = "launching a kernel";
  for (const std::vector<Launch>& launches : stages_) {
    const std::size_t branches =
        branch ? std::min(std::max<std::size_t>(launches.size(), 1) - 1, stream.branches.size()) : 0;
    if (branches > 0) check(cudaEventRecord(stream.fork.get(), stream.get()), kDoing);
    for (std::size_t i = 0; i < branches; ++i)
      check(cudaStreamWaitEvent(stream.branches[i].stream.get(), stream.fork.get(), 0), kDoing);
    for (std::size_t i = 0; i < launches.size(); ++i) {
      const std::size_t lane = i % (branches + 1);
      check(launches[i](max_rows, lane == 0 ? stream.get() : stream.branches[lane - 1].stream.get()), kDoing);
    }
    for (const CommandStream::Branch& side : std::span(stream.branches).first(branches)) {
      check(cudaEventRecord(side.done.get(), side.stream.get()), kDoing);
      check(cudaStreamWaitEvent(stream.get(), side.done.get(), 0), kDoing);
    }
  }
}

void BoundGraph::capture(const CommandStream& stream, int max_buckets) {
  for (int bucket = 0; has_kernels() && bucket <= bucket_of(capacity_) && bucket < max_buckets; ++bucket) {
    cuda_graphs_.push_back(cuda::capture(stream.get(), [&] { enqueue(capacity_of(bucket), stream, true); }));
  }
}

// Uploading a graph loads its kernels, and runs none.
void BoundGraph::load_kernels(const CommandStream& stream) const {
  for (auto bucket = static_cast<int>(cuda_graphs_.size()); has_kernels() && bucket <= bucket_of(capacity_);
       ++bucket)
    cuda::capture(stream.get(), [&] { enqueue(capacity_of(bucket), stream, false); });
}

void BoundGraph::launch(const RowCounts& counts, const CommandStream& stream) const {
  if (const int bucket = bucket_of(counts); bucket < std::ssize(cuda_graphs_)) {
    check(cudaGraphLaunch(cuda_graphs_[bucket].get(), stream.get()), "launching a graph");
  } else {
    enqueue(capacity_of(bucket), stream, false);
  }
}

}  // namespace moesaic::cuda
