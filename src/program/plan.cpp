#include "program/plan.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "program/passes/passes.h"

namespace moesaic {

Plan make_plan(Program program, const RowCounts& capacity) {
  assign_types(program, FloatType::F32);
  Plan plan{.buffers = std::move(program.buffers), .capacity = capacity};
  for (std::vector<Op>& ops : program.graphs)
    plan.graphs.push_back(arrange_in_stages(plan.buffers, std::move(ops)));
  place_buffers(plan);
  return plan;
}

std::vector<Stage> arrange_in_stages(const std::vector<Buffer>& buffers, std::vector<Op> ops) {
  struct Origin {
    std::size_t stage;
    bool row_wise;
  };
  std::map<BufferId, Origin> origins;
  std::vector<Stage> stages;
  std::size_t after_collective = 0;

  for (Op& op : ops) {
    const Signature uses = signature(op);
    // Ranks differ in their other ops, but must come to the collectives in one order.
    std::size_t earliest = uses.collective ? after_collective : 0;
    for (const Operand& operand : uses.operands) {
      const auto origin = origins.find(*operand.buffer);
      if (origin == origins.end()) {
        const Buffer& buffer = buffers[static_cast<std::size_t>(*operand.buffer)];
        if (operand.access != Access::Write && buffer.role == BufferRole::Scratch && buffer.width > 0) {
          fail("{} is read outside the list that computes it, but is not shared", buffer.describe());
        }
        continue;
      }
      const bool chained = uses.row_wise && origin->second.row_wise && operand.access == Access::SameRow;
      earliest = std::max(earliest, origin->second.stage + (chained ? 0 : 1));
    }
    for (const Operand& operand : uses.operands) {
      if (operand.access == Access::Write) origins[*operand.buffer] = {earliest, uses.row_wise};
    }

    if (uses.collective) after_collective = earliest + 1;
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

}  // namespace moesaic
