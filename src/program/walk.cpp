#include "program/walk.h"

#include <algorithm>

namespace moesaic {

void for_each_op(const Stage& stage, const std::function<void(const Op&)>& visit) {
  for (const RowChain& chain : stage.chains) std::ranges::for_each(chain.ops, visit);
  std::ranges::for_each(stage.ops, visit);
}

void for_each_op(const Plan& plan, const std::function<void(const Op&)>& visit) {
  for (const std::vector<Stage>& stages : plan.lists) {
    for (const Stage& stage : stages) for_each_op(stage, visit);
  }
}

std::vector<std::pair<BufferId, Access>> operands_of(Op op) {
  std::vector<std::pair<BufferId, Access>> operands;
  for (const Operand& operand : signature(op).operands)
    operands.emplace_back(*operand.buffer, operand.access);
  return operands;
}

}  // namespace moesaic
