#include "program/offload/expert_layers.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

// Returns the experts' results, if the op is the one that takes them.
std::optional<BufferId> results_taken_by(const Op& op) {
  if (const auto* sum = std::get_if<op::MoeSum>(&op)) return sum->rows;
  if (const auto* combine = std::get_if<op::MoeCombine>(&op)) return combine->input;
  return std::nullopt;
}

void find_operands(const Program& program, ExpertLayer& layer) {
  std::set<BufferId> known;
  for (const Op& op : layer.ops) {
    if (is_collective(op)) fail("--cpu-moe needs whole experts on each rank");
    for (const auto& [id, access] : operands_of(op)) {
      if (!known.insert(id).second || access == Access::Write) continue;
      if (program[id].format != RowFormat::I32) {
        layer.operands.inputs.push_back(id);
      } else {
        (program[id].rows.by_expert ? layer.operands.source_rows : layer.operands.offsets) = id;
      }
    }
    const std::vector<Weight> weights = weights_of(op);
    if (layer.weights.empty()) layer.weights.resize(weights.size());
    for (std::size_t expert = 0; expert < weights.size(); ++expert)
      layer.weights[expert].push_back(weights[expert]);
  }
}

}  // namespace

std::vector<ExpertLayer> mark_expert_layers(Program& program) {
  std::vector<ExpertLayer> layers;
  int moe_layers = 0;
  for (std::vector<Op>& ops : program.graphs) {
    std::vector<Op> marked;
    ExpertLayer layer;
    for (Op& op : ops) {
      if (const auto* grouping = std::get_if<op::GroupByExpert>(&op)) {
        layer = {.moe_layer = moe_layers++, .all_experts = program[grouping->offsets].width - 1};
      } else if (const std::optional<BufferId> results = results_taken_by(op)) {
        if (!layer.ops.empty()) {
          layer.results = *results;
          layer.operands.layer = static_cast<int>(layers.size());
          find_operands(program, layer);
          marked.emplace_back(layer.operands);
          marked.emplace_back(op::AwaitExperts{layer.results, layer.operands.layer});
          layers.push_back(
              std::exchange(layer, {.moe_layer = layer.moe_layer, .all_experts = layer.all_experts}));
        }
      } else if (program.is_expert_op(op) && !std::holds_alternative<op::MoeDispatch>(op)) {
        layer.ops.push_back(op);
      }
      marked.push_back(std::move(op));
    }
    ops = std::move(marked);
  }
  return layers;
}

}  // namespace moesaic
