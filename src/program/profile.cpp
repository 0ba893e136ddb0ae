#include "program/profile.h"

namespace moesaic {
namespace {

struct Kind {
  std::string_view operator()(const op::Matmul& op) const {
    if (op.groups) return "expert matmul";
    const bool int8 = op.weights.front()->info().activations.type == ActivationFormat::Type::Int8;
    return int8 ? "int8 matmul" : "float matmul";
  }
  std::string_view operator()(const op::GatedMatmul& op) const {
    return op.groups ? "expert gate and up" : "dense gate and up";
  }
  std::string_view operator()(const op::HeadMatmul& /*op*/) const { return "per-head matmul"; }
  std::string_view operator()(const op::Attention& /*op*/) const { return kAttentionKind; }
  std::string_view operator()(const op::CausalConv& /*op*/) const { return "causal conv"; }
  std::string_view operator()(const op::DeltaRule& /*op*/) const { return "delta rule"; }
  std::string_view operator()(const op::Route& /*op*/) const { return "routing"; }
  std::string_view operator()(const op::GroupByExpert& /*op*/) const { return "routing"; }
  std::string_view operator()(const op::Sample& /*op*/) const { return "sampling"; }
  std::string_view operator()(const auto& /*op*/) const { return kRowOpsKind; }
};

}  // namespace

std::string_view kind_of(const Op& op) { return std::visit(Kind{}, op); }

std::string_view kind_of(std::span<const Op> ops) {
  for (const Op& op : ops) {
    if (kind_of(op) != kRowOpsKind) return kind_of(op);
  }
  return kRowOpsKind;
}

}  // namespace moesaic
