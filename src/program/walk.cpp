#include "program/walk.h"

#include <algorithm>

namespace moesaic {

void for_each_op(const Stage& stage, const std::function<void(const Op&)>& visit) {
  for (const RowChain& chain : stage.chains) std::ranges::for_each(chain.ops, visit);
  std::ranges::for_each(stage.ops, visit);
}

void for_each_op(const Plan& plan, const std::function<void(const Op&)>& visit) {
  for (const std::vector<Stage>& stages : plan.graphs) {
    for (const Stage& stage : stages) for_each_op(stage, visit);
  }
}

std::vector<std::pair<BufferId, Access>> operands_of(Op op) {
  std::vector<std::pair<BufferId, Access>> operands;
  for (const Operand& operand : signature(op).operands)
    operands.emplace_back(*operand.buffer, operand.access);
  return operands;
}

void DistinctWeights::add(const Op& op) {
  for (Weight& weight : weights_of(op)) {
    if (seen_.insert(weight).second) in_order_.push_back(std::move(weight));
  }
}

std::vector<Weight> weights_of(const Plan& plan) {
  DistinctWeights weights;
  for_each_op(plan, [&](const Op& op) { weights.add(op); });
  return weights.in_order();
}

std::size_t bytes_before_caches(const Plan& plan) {
  std::size_t bytes = plan.bytes;
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    if (plan.buffers[index].role == BufferRole::Cache) bytes = std::min(bytes, plan.offsets[index]);
  }
  return bytes;
}

bool is_of_experts(const Plan& plan, const Op& op) {
  const auto sorted = [&](const auto& operand) { return plan[operand.first].rows.by_expert; };
  return std::ranges::any_of(operands_of(op), sorted);
}

}  // namespace moesaic
