#include "engine/roofline.h"

#include <algorithm>

namespace moesaic {
namespace {

class StepCost {
 public:
  StepCost(const Program& program, const Batch& batch, const std::map<BufferId, int>& experts_used)
      : program_(program), batch_(batch), experts_used_(experts_used) {
    counts_[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
    counts_[RowDomain::Outputs] = counts_[RowDomain::HeadRows] = static_cast<int>(batch.outputs.size());
  }

  OpCost operator()(const op::Matmul& o) const {
    return product(o.weights.front()->info(), 1, o.output, o.groups);
  }
  OpCost operator()(const op::GatedMatmul& o) const {
    return product(o.gate.front()->info(), 2, o.output, o.groups);
  }

  OpCost operator()(const op::Attention& o) const {
    const bool all_tokens = program_[o.output].rows.domain == RowDomain::Tokens;
    double pairs = 0;  // of a query and a key
    std::map<int, int> keys_by_sequence;
    for (int row = 0; row < program_[o.output].rows.count(counts_); ++row) {
      const Batch::Token& token = batch_.tokens[all_tokens ? row : batch_.outputs[row].row];
      pairs += token.position + 1;
      keys_by_sequence[token.sequence] = token.position + 1;
    }
    double keys = 0;
    for (const auto& [sequence, count] : keys_by_sequence) keys += count;
    const double bytes = keys * static_cast<double>(program_[o.cache].row_bytes()) / kPageTokens;
    return {.cache_bytes = bytes, .float_macs = 2 * pairs * program_[o.output].width};
  }

  OpCost operator()(const auto& /*light op*/) const { return {}; }

 private:
  OpCost product(const WeightInfo& weight, int matrices, BufferId output,
                 const std::optional<op::Groups>& groups) const {
    const double rows = program_[output].rows.count(counts_);
    const double reads = groups ? experts_used_.at(groups->offsets) : std::min(rows, 1.0);
    OpCost cost{.weight_bytes = matrices * reads * static_cast<double>(weight.bytes())};
    const bool int8 = weight.activations.type == ActivationFormat::Type::Int8;
    (int8 ? cost.int8_macs : cost.float_macs) = matrices * rows * weight.rows * weight.columns;
    return cost;
  }

  const Program& program_;
  const Batch& batch_;
  const std::map<BufferId, int>& experts_used_;

  RowCounts counts_;
};

}  // namespace

double OpCost::least_seconds(const cpu::Peaks& peaks) const {
  return std::max((weight_bytes + cache_bytes) / peaks.read_bytes,
                  int8_macs / peaks.int8_macs + float_macs / peaks.float_macs);
}

std::vector<OpCost> step_costs(const Model& model, const Batch& batch,
                               const std::map<BufferId, int>& experts_used) {
  const StepCost cost(model.program, batch, experts_used);
  std::vector<OpCost> costs;
  for (const std::vector<Op>& list : model.program.lists) {
    for (const Op& op : list) costs.push_back(std::visit(cost, op));
  }
  return costs;
}

}  // namespace moesaic
