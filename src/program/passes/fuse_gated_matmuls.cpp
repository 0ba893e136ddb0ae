#include <map>

#include "program/passes/passes.h"

namespace moesaic {
namespace {

class Fusion {
 public:
  Fusion(const Program& program, std::vector<Op>& ops) : program_(program), ops_(ops), absorbed_(ops.size()) {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      for (const Operand& operand : signature(ops[index]).operands) {
        if (operand.access == Access::Write) {
          writer_[*operand.buffer] = index;
        } else {
          readers_[*operand.buffer].push_back(index);
        }
      }
    }
  }

  void apply() {
    for (Op& op : ops_) {
      const auto* activation = std::get_if<op::Binary>(&op);
      if (activation == nullptr || !definition_of(activation->kind).fuses_with_matmuls) continue;
      if (std::optional<op::GatedMatmul> fused = fuse(*activation)) op = std::move(*fused);
    }
    std::vector<Op> kept;
    for (std::size_t index = 0; index < ops_.size(); ++index) {
      if (!absorbed_[index]) kept.push_back(std::move(ops_[index]));
    }
    ops_ = std::move(kept);
  }

 private:
  bool has_one_reader(BufferId buffer) {
    return program_[buffer].role == BufferRole::Scratch && readers_[buffer].size() == 1;
  }

  const op::Matmul* absorbable_matmul(BufferId output) {
    return has_one_reader(output) ? std::get_if<op::Matmul>(&ops_[writer_.at(output)]) : nullptr;
  }

  std::optional<op::GatedMatmul> fuse(const op::Binary& activation) {
    const op::Matmul* gate = absorbable_matmul(activation.left);
    const op::Matmul* up = absorbable_matmul(activation.right);
    if (gate == nullptr || up == nullptr || gate->input != up->input || gate->groups != up->groups ||
        gate->weights.front()->info().format != up->weights.front()->info().format) {
      return std::nullopt;
    }
    absorbed_[writer_[activation.left]] = absorbed_[writer_[activation.right]] = true;
    op::GatedMatmul fused{gate->input, activation.output, gate->weights,
                          up->weights, gate->groups,      activation.kind};

    if (has_one_reader(activation.output)) {
      const std::size_t reader = readers_[activation.output].front();
      if (const auto* quantize = std::get_if<op::Quantize>(&ops_[reader])) {
        fused.output = quantize->output;
        fused.output_formats = quantize->formats;
        absorbed_[reader] = true;
      }
    }
    return fused;
  }

  const Program& program_;
  std::vector<Op>& ops_;
  std::vector<bool> absorbed_;
  std::map<BufferId, std::size_t> writer_;
  std::map<BufferId, std::vector<std::size_t>> readers_;
};

}  // namespace

void fuse_gated_matmuls(Program& program) {
  for (std::vector<Op>& ops : program.graphs) Fusion(program, ops).apply();
}

}  // namespace moesaic
