#include "program/passes/plan_memory.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

// A live range is memory that is held for some time by one buffer, or by several that overwrite each other in
// place.
struct LiveRange {
  std::vector<BufferId> buffers;
  std::size_t bytes = 0;
  std::size_t first_time = 0;
  std::size_t last_time = 0;
  std::size_t offset = 0;
};

struct LastUse {
  const BufferId* operand = nullptr;
  std::size_t time = 0;
  int chain = TimedOp::kNoChain;
  bool contested = false;  // at that time, another thread may be reading the row that is being computed
};

// Scratch buffers live on across a graph break, so the graphs on both sides of it share one timeline.
std::vector<Timeline> join_at_graph_breaks(std::span<const Timeline> timelines) {
  std::vector<Timeline> joined;
  bool continues = false;
  for (const Timeline& timeline : timelines) {
    if (!continues) joined.emplace_back();
    const std::size_t start = continues ? joined.back().back().time + 1 : 0;
    for (const auto& [op, time, chain] : timeline) joined.back().push_back({op, start + time, chain});
    continues = !timeline.empty() && std::holds_alternative<op::GraphBreak>(*timeline.back().op);
  }
  return joined;
}

std::map<BufferId, LastUse> find_last_uses(const MemoryPlan& plan, const Timeline& timeline) {
  std::map<BufferId, LastUse> last_uses;
  for (const auto& [op, time, chain] : timeline) {
    for (const Operand& operand : signature(*op).operands) {
      const Buffer& buffer = plan[*operand.buffer];
      LastUse& last = last_uses[*operand.buffer];
      const bool used = last.operand != nullptr;
      if (!used && operand.access != Access::Write && buffer.role == BufferRole::Scratch && buffer.width > 0)
        fail("{} is read outside the graph that computes it, but is not shared", buffer.describe());
      const bool concurrent = used && last.time == time && (last.contested || last.chain != chain);
      last = {operand.buffer, time, chain, concurrent || operand.access == Access::AnyRow};
    }
  }
  return last_uses;
}

std::vector<LiveRange> find_live_ranges(const MemoryPlan& plan, const Timeline& timeline) {
  const std::map<BufferId, LastUse> last_uses = find_last_uses(plan, timeline);
  std::vector<LiveRange> ranges;
  std::map<BufferId, std::size_t> range_of;
  const auto may_overwrite = [&](const BufferId* operand) {
    const LastUse& last = last_uses.at(*operand);
    return range_of.contains(*operand) && last.operand == operand && !last.contested;
  };
  for (const TimedOp& timed : timeline) {
    const Signature uses = signature(*timed.op);
    const bool in_place =
        uses.in_place && may_overwrite(uses.operands.front().buffer) &&
        plan[*uses.operands.front().buffer].format == plan[*uses.operands.back().buffer].format;
    for (const Operand& operand : uses.operands) {
      const BufferId id = *operand.buffer;
      if (operand.access != Access::Write || plan[id].role != BufferRole::Scratch) continue;
      if (!in_place) ranges.push_back({.bytes = plan.bytes_of(id), .first_time = timed.time});
      const std::size_t index = in_place ? range_of.at(*uses.operands.front().buffer) : ranges.size() - 1;
      range_of[id] = index;
      ranges[index].buffers.push_back(id);
      ranges[index].last_time = last_uses.at(id).time;
    }
  }
  return ranges;
}

// Places the largest range first, each at the lowest offset that is free while it lives. Returns the bytes
// used.
std::size_t assign_offsets(std::vector<LiveRange>& ranges) {
  std::ranges::stable_sort(ranges, std::greater{}, &LiveRange::bytes);
  std::size_t end = 0;
  for (auto next = ranges.begin(); next != ranges.end(); ++next) {
    std::multimap<std::size_t, std::size_t> taken;  // offset to size
    for (auto placed = ranges.begin(); placed != next; ++placed) {
      if (placed->first_time <= next->last_time && next->first_time <= placed->last_time)
        taken.emplace(placed->offset, placed->bytes);
    }
    for (const auto& [offset, bytes] : taken) {
      if (next->offset + next->bytes <= offset) break;
      next->offset = std::max(next->offset, offset + bytes);
    }
    end = std::max(end, next->offset + next->bytes);
  }
  return end;
}

}  // namespace

MemoryPlan plan_memory(std::vector<Buffer> buffers, const RowCounts& capacity,
                       std::span<const Timeline> timelines, StrideRule stride_of) {
  MemoryPlan plan{.buffers = std::move(buffers), .capacity = capacity};
  plan.offsets.resize(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers) plan.strides.push_back(stride_of(buffer));

  // Graphs never run at the same time, so the scratch buffers of each start at offset 0.
  for (const Timeline& timeline : join_at_graph_breaks(timelines)) {
    std::vector<LiveRange> ranges = find_live_ranges(plan, timeline);
    plan.bytes = std::max(plan.bytes, assign_offsets(ranges));
    for (const LiveRange& range : ranges) {
      for (const BufferId id : range.buffers) plan.offsets[static_cast<std::size_t>(id)] = range.offset;
    }
  }
  for (const BufferRole role : {BufferRole::Shared, BufferRole::Cache}) {
    for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
      if (plan.buffers[index].role != role) continue;
      plan.offsets[index] = plan.bytes;
      plan.bytes += plan.bytes_of(static_cast<BufferId>(index));
    }
  }
  return plan;
}

MemoryPlan plan_memory(Program& program, const RowCounts& capacity, StrideRule stride_of) {
  std::vector<Timeline> timelines;
  for (std::vector<Op>& graph : program.graphs) {
    Timeline& timeline = timelines.emplace_back();
    for (Op& op : graph) timeline.push_back({&op, timeline.size()});
  }
  return plan_memory(program.buffers, capacity, timelines, stride_of);
}

}  // namespace moesaic
