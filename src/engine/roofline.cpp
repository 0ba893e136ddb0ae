#include "engine/roofline.h"

#include <algorithm>

namespace moesaic {
namespace {

class StepCost {
 public:
  StepCost(const Program& program, const Batch& batch, const std::map<BufferId, int>& experts_used,
           const cpu::Peaks& peaks)
      : program_(program), batch_(batch), experts_used_(experts_used), peaks_(peaks) {
    counts_[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
    counts_[RowDomain::Outputs] = counts_[RowDomain::HeadRows] = static_cast<int>(batch.outputs.size());
  }

  double operator()(const op::Matmul& o) const {
    return product(o.weights.front()->info(), 1, o.output, o.groups);
  }
  double operator()(const op::GatedMatmul& o) const {
    return product(o.gate.front()->info(), 2, o.output, o.groups);
  }

  double operator()(const op::Attention& o) const {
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
    return std::max(bytes / peaks_.read_bytes, 2 * pairs * program_[o.output].width / peaks_.float_macs);
  }

  double operator()(const auto& /*light op*/) const { return 0; }

 private:
  double product(const WeightInfo& weight, int matrices, BufferId output,
                 const std::optional<op::Groups>& groups) const {
    const double rows = program_[output].rows.count(counts_);
    const double reads = groups ? experts_used_.at(groups->offsets) : std::min(rows, 1.0);
    const double peak =
        weight.activations.type == ActivationFormat::Type::Int8 ? peaks_.int8_macs : peaks_.float_macs;
    return matrices * std::max(reads * static_cast<double>(weight.bytes()) / peaks_.read_bytes,
                               rows * weight.rows * weight.columns / peak);
  }

  const Program& program_;
  const Batch& batch_;
  const std::map<BufferId, int>& experts_used_;
  const cpu::Peaks& peaks_;
  RowCounts counts_;
};

}  // namespace

double roofline_seconds(const Model& model, const Batch& batch, const std::map<BufferId, int>& experts_used,
                        const cpu::Peaks& peaks) {
  const StepCost cost(model.program, batch, experts_used, peaks);
  double seconds = 0;
  for (const std::vector<Op>& list : model.program.lists) {
    for (const Op& op : list) seconds += std::visit(cost, op);
  }
  return seconds;
}

}  // namespace moesaic
