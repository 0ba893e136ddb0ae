#include "program/ops.h"

namespace moesaic {
namespace {

Operand same_row(BufferId& buffer) { return {&buffer, Access::SameRow}; }
Operand any_row(BufferId& buffer) { return {&buffer, Access::AnyRow}; }
Operand write(BufferId& buffer) { return {&buffer, Access::Write}; }

Signature row_wise(std::vector<Operand> operands) { return {std::move(operands), true}; }
Signature in_place(std::vector<Operand> operands) { return {std::move(operands), true, true}; }

Signature preparation(BufferId& input, BufferId& output, std::optional<BufferId>& offsets) {
  Signature result = row_wise({same_row(input), write(output)});
  if (offsets) result.operands.push_back(any_row(*offsets));
  return result;
}

Signature product(BufferId& input, BufferId& output, std::optional<op::Groups>& groups) {
  Signature result{{any_row(input), write(output)}};
  if (groups) result.operands.push_back(any_row(groups->offsets));
  if (groups && groups->source_rows) result.operands.push_back(any_row(*groups->source_rows));
  return result;
}

Signature with_row(Signature signature, std::optional<BufferId>& buffer) {
  if (buffer) signature.operands.push_back(same_row(*buffer));
  return signature;
}

std::vector<Operand> reading(op::CacheReader& source, BufferId& output) {
  return {same_row(source.positions), same_row(source.sequences), any_row(source.block_table),
          any_row(source.cache), write(output)};
}

Signature describe(op::Embed& o) { return row_wise({same_row(o.tokens), write(o.output)}); }
Signature describe(op::GatherRows& o) {
  return row_wise({same_row(o.indices), any_row(o.input), write(o.output)});
}
Signature describe(op::Unary& o) { return in_place({same_row(o.input), write(o.output)}); }
Signature describe(op::Binary& o) { return in_place({same_row(o.left), same_row(o.right), write(o.output)}); }
Signature describe(op::Slice& o) { return row_wise({same_row(o.input), write(o.output)}); }
Signature describe(op::Concat& o) { return row_wise({same_row(o.left), same_row(o.right), write(o.output)}); }
Signature describe(op::RmsNorm& o) { return in_place({same_row(o.input), write(o.output)}); }
Signature describe(op::MixStreams& o) {
  return with_row(row_wise({same_row(o.input), write(o.output)}), o.weights);
}
Signature describe(op::StreamGates& o) { return row_wise({same_row(o.input), write(o.output)}); }
Signature describe(op::Permute& o) { return preparation(o.input, o.output, o.offsets); }
Signature describe(op::Quantize& o) { return preparation(o.input, o.output, o.offsets); }
Signature describe(op::Matmul& o) { return product(o.input, o.output, o.groups); }
Signature describe(op::HeadMatmul& o) { return {{any_row(o.input), write(o.output)}}; }
Signature describe(op::GatedMatmul& o) { return product(o.input, o.output, o.groups); }
Signature describe(op::RopeAngles& o) { return row_wise({same_row(o.positions), write(o.output)}); }
Signature describe(op::Rope& o) { return in_place({same_row(o.input), same_row(o.angles), write(o.output)}); }

Signature describe(op::CacheWrite& o) {
  return with_row(
      row_wise({same_row(o.vectors[0]), same_row(o.vectors[1]), same_row(o.slots), write(o.cache)}),
      o.positions);
}

Signature describe(op::Compress& o) { return row_wise(reading(o.source, o.output)); }

Signature describe(op::Indexer& o) {
  Signature result{reading(o.source, o.output)};
  result.operands.push_back(same_row(o.queries));
  return with_row(std::move(result), o.head_weights);
}

Signature describe(op::Attention& o) {
  Signature result{{same_row(o.queries), same_row(o.positions), same_row(o.sequences), any_row(o.block_table),
                    any_row(o.cache), write(o.output)}};
  if (o.selection) result.operands.push_back(same_row(o.selection->candidates));
  if (o.compressed)
    result.operands.insert(result.operands.end(),
                           {any_row(o.compressed->block_table), any_row(o.compressed->cache)});
  if (o.quantize) result.operands.push_back(write(o.quantize->output));
  return with_row(std::move(result), o.rotary_queries);
}

Signature describe(op::CausalConv& o) {
  return {{any_row(o.input), any_row(o.updates), write(o.state), write(o.output)}};
}

Signature describe(op::DeltaRule& o) {
  return {{any_row(o.qkv), any_row(o.a), any_row(o.b), any_row(o.updates), write(o.state), write(o.output)}};
}

Signature describe(op::Route& o) {
  Signature result = with_row(row_wise({same_row(o.logits), write(o.experts), write(o.weights)}), o.choices);
  if (!o.grouping) return result;
  auto& [experts, offsets, source_rows, pair_rows, load] = *o.grouping;
  result.operands.insert(result.operands.end(),
                         {write(offsets), write(source_rows), write(pair_rows), write(load)});
  return {std::move(result.operands)};
}

Signature describe(op::GroupByExpert& o) {
  return {{any_row(o.experts), write(o.offsets), write(o.source_rows), write(o.pair_rows), write(o.load)}};
}

Signature describe(op::MoeSum& o) {
  return row_wise({same_row(o.weights), same_row(o.pair_rows), any_row(o.rows), write(o.output)});
}

Signature describe(op::Sample& o) {
  return row_wise(
      {same_row(o.logits), same_row(o.requests), same_row(o.edits), same_row(o.masks), write(o.output)});
}

// The writes come first, since the host may read what it has just written.
Signature describe(op::GraphBreak& o) {
  Signature result;
  for (BufferId& buffer : o.writes) result.operands.push_back(write(buffer));
  for (BufferId& buffer : o.reads) result.operands.push_back(any_row(buffer));
  return result;
}

Signature describe(op::OffloadExperts& o) {
  Signature result{{any_row(o.offsets), any_row(o.source_rows)}};
  for (BufferId& input : o.inputs) result.operands.push_back(any_row(input));
  return result;
}

Signature describe(op::AwaitExperts& o) { return {{any_row(o.results), write(o.results)}}; }

Signature describe(op::AllGather& o) { return {{any_row(o.input), write(o.output)}}; }

Signature describe(op::MoeDispatch& o) {
  return {{any_row(o.input), any_row(o.experts), write(o.output), write(o.offsets), write(o.source_rows)}};
}

Signature describe(op::MoeCombine& o) { return {{any_row(o.input), write(o.output)}}; }

}  // namespace

Signature signature(Op& op) {
  return std::visit([](auto& alternative) { return describe(alternative); }, op);
}

bool is_collective(const Op& op) {
  return std::holds_alternative<op::AllGather>(op) || std::holds_alternative<op::MoeDispatch>(op) ||
         std::holds_alternative<op::MoeCombine>(op);
}

bool is_offload(const Op& op) {
  return std::holds_alternative<op::OffloadExperts>(op) || std::holds_alternative<op::AwaitExperts>(op);
}

std::vector<Weight> weights_of(const Op& op) {
  if (const auto* embed = std::get_if<op::Embed>(&op)) return {embed->table};
  if (const auto* matmul = std::get_if<op::Matmul>(&op)) return matmul->weights;
  if (const auto* by_head = std::get_if<op::HeadMatmul>(&op)) return by_head->weights;
  std::vector<Weight> weights;
  if (const auto* gated = std::get_if<op::GatedMatmul>(&op)) {
    weights = gated->gate;
    weights.insert(weights.end(), gated->up.begin(), gated->up.end());
  }
  return weights;
}

}  // namespace moesaic
