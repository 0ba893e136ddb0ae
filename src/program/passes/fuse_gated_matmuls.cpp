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
      if (const auto* swiglu = std::get_if<op::SwiGlu>(&op)) {
        if (std::optional<op::GatedMatmul> fused = fuse(*swiglu)) op = std::move(*fused);
      }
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

  std::optional<op::GatedMatmul> fuse(const op::SwiGlu& swiglu) {
    const op::Matmul* gate = absorbable_matmul(swiglu.gate);
    const op::Matmul* up = absorbable_matmul(swiglu.up);
    if (gate == nullptr || up == nullptr || gate->input != up->input || gate->groups != up->groups ||
        gate->weights.front()->info().format != up->weights.front()->info().format) {
      return std::nullopt;
    }
    absorbed_[writer_[swiglu.gate]] = absorbed_[writer_[swiglu.up]] = true;
    op::GatedMatmul fused{gate->input, swiglu.output, gate->weights, up->weights, gate->groups};

    if (has_one_reader(swiglu.output)) {
      const std::size_t reader = readers_[swiglu.output].front();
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
