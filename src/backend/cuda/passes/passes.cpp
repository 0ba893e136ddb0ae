#include "backend/cuda/passes/passes.h"

#include <map>
#include <utility>

#include "program/passes/passes.h"

namespace moesaic::cuda {
namespace {

// One block quantizes a whole tile of a matmul's rows. A dense layer has few tiles, so with wide rows the
// rest of the GPU would wait for longer than another launch takes.
constexpr int kMaxFusedDenseWidth = 2048;

// A requirement is an operand that a kernel takes in only one float format.
struct Requirement {
  BufferId* operand;
  RowFormat format;
};

// The tensor cores would need three passes over f32 rows, and the sampler and the delta rule compute in f32.
std::vector<Requirement> requirements_of(Op& op, RowFormat activations) {
  if (auto* matmul = std::get_if<op::Matmul>(&op)) return {{&matmul->input, activations}};
  if (auto* gated = std::get_if<op::GatedMatmul>(&op)) return {{&gated->input, activations}};
  if (auto* by_head = std::get_if<op::HeadMatmul>(&op)) return {{&by_head->input, activations}};
  if (auto* sample = std::get_if<op::Sample>(&op)) return {{&sample->logits, RowFormat::F32}};
  if (auto* delta = std::get_if<op::DeltaRule>(&op))
    return {{&delta->qkv, RowFormat::F32}, {&delta->a, RowFormat::F32}, {&delta->b, RowFormat::F32}};
  return {};
}

// Returns whether the op can store its result in this format, with the bits that a cast of it would give.
bool can_cast_itself(const Op& writer, RowFormat format) {
  if (std::holds_alternative<op::Slice>(writer)) return true;
  return format != RowFormat::F32 &&
         (std::holds_alternative<op::GatedMatmul>(writer) || std::holds_alternative<op::Binary>(writer));
}

// A cast is a Slice of all columns.
void cast_operands(Program& program, std::vector<Op>& ops, const std::vector<int>& reads,
                   RowFormat activations) {
  std::vector<Op> rewritten;
  std::map<BufferId, std::size_t> writers;
  std::map<BufferId, BufferId> casts;
  for (Op& op : ops) {
    for (const auto& [operand, format] : requirements_of(op, activations)) {
      const BufferId id = *operand;
      if (!float_type_of(program[id].format) || program[id].format == format) continue;
      if (program[id].role == BufferRole::Scratch && reads[static_cast<std::size_t>(id)] == 1 &&
          writers.contains(id) && can_cast_itself(rewritten[writers[id]], format)) {
        program[id].format = format;
        continue;
      }
      if (!casts.contains(id)) {
        casts[id] = program.add({"cast", program[id].rows, format, program[id].width});
        rewritten.emplace_back(op::Slice{id, casts[id], 0});
      }
      *operand = casts[id];
    }
    for (const auto& [buffer, access] : operands_of(op)) {
      if (access == Access::Write) writers[buffer] = rewritten.size();
    }
    rewritten.push_back(std::move(op));
  }
  ops = std::move(rewritten);
}

}  // namespace

void run_passes(Program& program, FloatType activations, const CompileOptions& options) {
  assign_types(program, activations);
  if (options.fuse) {
    fuse_gated_matmuls(program, {BinaryKind::SwiGlu, BinaryKind::SwiGluOai, BinaryKind::SwiGluClamped},
                       kMaxFusedDenseWidth);
    merge_matmuls(program);
    fuse_grouping(program);
    fuse_attention_quantization(program);
  }
  const std::vector<int> reads = program.read_counts();
  for (std::vector<Op>& ops : program.graphs) cast_operands(program, ops, reads, row_format(activations));
}

}  // namespace moesaic::cuda
