#include "tools/bench/roofline.h"

#include <algorithm>

#include "program/profile.h"

namespace moesaic {
namespace {

class StepCost {
 public:
  StepCost(const Program& program, const Batch& batch, const std::map<BufferId, int>& experts_used)
      : program_(program), batch_(batch), experts_used_(experts_used) {
    counts_[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
    counts_[RowDomain::Outputs] = counts_[RowDomain::LmHeadRows] = static_cast<int>(batch.outputs.size());
  }

  OpCost operator()(const op::Matmul& o) const {
    return product(o.weights.front()->info(), 1, o.output, o.groups);
  }
  OpCost operator()(const op::GatedMatmul& o) const {
    return product(o.gate.front()->info(), 2, o.output, o.groups);
  }

  OpCost operator()(const op::HeadMatmul& o) const {
    return product(o.weights.front()->info(), static_cast<int>(o.weights.size()), o.output, std::nullopt);
  }

  OpCost operator()(const op::Attention& o) const {
    const bool all_tokens = program_[o.output].rows.domain == RowDomain::Tokens;
    double pairs = 0;  // (token, key) pairs
    std::map<int, int> keys_by_sequence;
    for (int row = 0; row < program_[o.output].rows.count(counts_); ++row) {
      const Batch::Token& token = batch_.tokens[all_tokens ? row : batch_.outputs[row].row];
      pairs += token.position + 1;
      keys_by_sequence[token.sequence] = token.position + 1;
    }
    double keys = 0;
    for (const auto& [sequence, count] : keys_by_sequence) keys += count;
    const double bytes = keys * static_cast<double>(program_[o.cache].row_bytes()) / kKvBlockSize;
    const int macs_per_pair = o.spec.query_heads * (2 * o.spec.head_dim + o.spec.rotary_key_dim);
    return {.cache_bytes = bytes, .float_macs = pairs * macs_per_pair};
  }

  OpCost operator()(const auto& /*light op*/) const { return {}; }

 private:
  OpCost product(const WeightInfo& weight, int matrices, BufferId output,
                 const std::optional<op::Groups>& groups) const {
    const double rows = program_[output].rows.count(counts_);
    double reads = std::min(rows, 1.0);
    if (groups) reads = batch_.tokens.size() == 1 ? rows : experts_used_.at(groups->offsets);
    OpCost cost{.weight_bytes = matrices * reads * static_cast<double>(weight.bytes())};
    const bool int8 = weight.activations.type == ActivationFormat::Type::Int8;
    const bool mx = weight.activations.scaling == ActivationFormat::Scaling::Mx;
    double& macs = int8 ? cost.int8_macs : mx ? cost.mx_macs : cost.float_macs;
    macs = matrices * rows * weight.rows * weight.columns;
    return cost;
  }

  const Program& program_;
  const Batch& batch_;
  const std::map<BufferId, int>& experts_used_;

  RowCounts counts_;
};

}  // namespace

double OpCost::min_seconds(const Peaks& peaks) const {
  return std::max((weight_bytes + cache_bytes) / peaks.read_bytes,
                  int8_macs / peaks.int8_macs + mx_macs / peaks.mx_macs + float_macs / peaks.float_macs);
}

std::vector<OpCost> step_costs(const Program& program, std::initializer_list<GraphId> graphs,
                               const Batch& batch, const std::map<BufferId, int>& experts_used) {
  const StepCost cost(program, batch, experts_used);
  std::vector<OpCost> costs;
  for (const GraphId graph : graphs) {
    for (const Op& op : program.graphs[static_cast<std::size_t>(graph)])
      costs.emplace_back(std::visit(cost, op)).kind = kind_of(op);
  }
  return costs;
}

}  // namespace moesaic
