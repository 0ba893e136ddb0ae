#include "program/passes/stages.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

namespace moesaic {
namespace {

Timeline timeline_of(std::vector<Stage>& stages) {
  Timeline timeline;
  for (std::size_t time = 0; time < stages.size(); ++time) {
    for (int chain = 0; chain < std::ssize(stages[time].chains); ++chain) {
      for (Op& op : stages[time].chains[chain].ops) timeline.push_back({&op, time, chain});
    }
    for (Op& op : stages[time].ops) timeline.push_back({&op, time});
  }
  return timeline;
}

}  // namespace

std::vector<Stage> arrange_in_stages(const std::vector<Buffer>& buffers, std::vector<Op> ops) {
  struct Writer {
    std::size_t stage;
    bool row_wise;
  };
  std::map<BufferId, Writer> writers;
  std::vector<Stage> stages;

  for (Op& op : ops) {
    if (std::holds_alternative<op::GraphBreak>(op)) continue;
    const Signature uses = signature(op);
    std::size_t earliest = 0;
    for (const Operand& operand : uses.operands) {
      const auto writer = writers.find(*operand.buffer);
      if (writer == writers.end()) continue;
      const bool chained = uses.row_wise && writer->second.row_wise && operand.access == Access::SameRow;
      earliest = std::max(earliest, writer->second.stage + (chained ? 0 : 1));
    }
    for (const Operand& operand : uses.operands) {
      if (operand.access == Access::Write) writers[*operand.buffer] = {earliest, uses.row_wise};
    }

    if (earliest == stages.size()) stages.emplace_back();
    Stage& stage = stages[earliest];
    if (!uses.row_wise) {
      stage.ops.push_back(std::move(op));
      continue;
    }
    const Rows rows = buffers[static_cast<std::size_t>(*uses.operands.front().buffer)].rows;
    auto chain = std::ranges::find(stage.chains, rows, &RowChain::rows);
    if (chain == stage.chains.end()) chain = stage.chains.insert(chain, {rows, {}});
    chain->ops.push_back(std::move(op));
  }
  return stages;
}

Plan plan_in_stages(const Program& program, const RowCounts& capacity, StrideRule stride_of) {
  // The timelines point into the graphs and the breaks, so neither may reallocate.
  std::vector<std::vector<Stage>> graphs;
  graphs.reserve(program.graphs.size());
  std::deque<Op> breaks;
  std::vector<Timeline> timelines;
  for (const std::vector<Op>& ops : program.graphs) {
    std::vector<Stage>& stages = graphs.emplace_back(arrange_in_stages(program.buffers, ops));
    timelines.push_back(timeline_of(stages));
    if (ends_in_break(ops)) timelines.back().push_back({&breaks.emplace_back(ops.back()), stages.size()});
  }
  MemoryPlan memory = plan_memory(program.buffers, capacity, timelines, stride_of);
  return {std::move(memory), std::move(graphs), program.weights()};
}

}  // namespace moesaic
