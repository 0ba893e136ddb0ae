#include <algorithm>
#include <map>

#include "program/passes/passes.h"

namespace moesaic {
namespace {

class Fusion {
 public:
  // `reads` counts each buffer's readers in all graphs, since scratch buffers live across a graph break.
  Fusion(const Program& program, const std::vector<int>& reads, std::vector<Op>& ops, int max_dense_width)
      : program_(program),
        reads_(reads),
        ops_(ops),
        max_dense_width_(max_dense_width),
        absorbed_(ops.size()) {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      for (const Operand& operand : signature(ops[index]).operands) {
        (operand.access == Access::Write ? writer_ : reader_)[*operand.buffer] = index;
      }
    }
  }

  void apply(const std::vector<BinaryKind>& kinds) {
    for (Op& op : ops_) {
      const auto* activation = std::get_if<op::Binary>(&op);
      if (activation == nullptr || std::ranges::find(kinds, activation->kind) == kinds.end()) continue;
      if (std::optional<op::GatedMatmul> fused = fuse(*activation)) op = std::move(*fused);
    }
    std::vector<Op> kept;
    for (std::size_t index = 0; index < ops_.size(); ++index) {
      if (!absorbed_[index]) kept.push_back(std::move(ops_[index]));
    }
    ops_ = std::move(kept);
  }

 private:
  // Returns whether the buffer only takes a value from one op of this graph to another, without rounding it.
  bool is_private(BufferId buffer) const {
    return program_[buffer].role == BufferRole::Scratch && writer_.contains(buffer) &&
           reader_.contains(buffer) && reads_[static_cast<std::size_t>(buffer)] == 1 &&
           program_[buffer].format == RowFormat::F32;
  }

  const op::Matmul* absorbable_matmul(BufferId output) {
    return is_private(output) ? std::get_if<op::Matmul>(&ops_[writer_.at(output)]) : nullptr;
  }

  std::optional<op::GatedMatmul> fuse(const op::Binary& activation) {
    const op::Matmul* gate = absorbable_matmul(activation.left);
    const op::Matmul* up = absorbable_matmul(activation.right);
    if (gate == nullptr || up == nullptr || gate->input != up->input || gate->groups != up->groups ||
        program_[activation.left].width != program_[activation.right].width ||
        gate->weights.front()->info().format != up->weights.front()->info().format) {
      return std::nullopt;
    }
    absorbed_[writer_[activation.left]] = absorbed_[writer_[activation.right]] = true;
    op::GatedMatmul fused{gate->input, activation.output, gate->weights,
                          up->weights, gate->groups,      activation.kind};
    fused.activation_parameter = activation.parameter;

    if (is_private(activation.output) &&
        (gate->groups || program_[activation.output].width <= max_dense_width_)) {
      const std::size_t reader = reader_[activation.output];
      if (const auto* quantize = std::get_if<op::Quantize>(&ops_[reader])) {
        fused.output = quantize->output;
        fused.output_formats = quantize->formats;
        absorbed_[reader] = true;
      }
    }
    return fused;
  }

  const Program& program_;
  const std::vector<int>& reads_;
  std::vector<Op>& ops_;
  const int max_dense_width_;
  std::vector<bool> absorbed_;
  std::map<BufferId, std::size_t> writer_, reader_;
};

}  // namespace

void fuse_gated_matmuls(Program& program, const std::vector<BinaryKind>& activations, int max_dense_width) {
  const std::vector<int> reads = program.read_counts();
  for (std::vector<Op>& ops : program.graphs) Fusion(program, reads, ops, max_dense_width).apply(activations);
}

}  // namespace moesaic
