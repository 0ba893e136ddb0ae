#include "program/profile.h"

#include <fmt/format.h>

#include <algorithm>

#include "program/program.h"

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
  std::string_view operator()(const op::Indexer& /*op*/) const { return "indexer"; }
  std::string_view operator()(const op::CausalConv& /*op*/) const { return "causal conv"; }
  std::string_view operator()(const op::DeltaRule& /*op*/) const { return "delta rule"; }
  std::string_view operator()(const op::Route& /*op*/) const { return "routing"; }
  std::string_view operator()(const op::GroupByExpert& /*op*/) const { return "routing"; }
  std::string_view operator()(const op::Sample& /*op*/) const { return "sampling"; }
  std::string_view operator()(const auto& /*op*/) const { return kRowOpsKind; }
};

// Shortens "model.layers.0.self_attn.q_proj.weight" to "q_proj".
std::string_view layer_name(const Weight& weight) {
  constexpr std::string_view kSuffix = ".weight";
  std::string_view name = weight->info().name;
  if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
  return name.substr(name.rfind('.') + 1);
}

std::vector<std::string_view> names_of(const Op& op, std::span<const Buffer> buffers) {
  if (const std::vector<Weight> weights = weights_of(op); !weights.empty())
    return {layer_name(weights.front()), layer_name(weights.back())};
  if (std::holds_alternative<op::Route>(op)) return {"route"};
  if (std::holds_alternative<op::GroupByExpert>(op)) return {"group_by_expert"};
  if (std::holds_alternative<op::CacheWrite>(op)) return {"cache_write"};
  // The builder names a result after its op, and the last buffer that an op writes is its result.
  std::string_view name;
  for (const auto& [buffer, access] : operands_of(op)) {
    if (access == Access::Write) name = buffers[static_cast<std::size_t>(buffer)].name;
  }
  return {name};
}

}  // namespace

std::string_view kind_of(const Op& op) { return std::visit(Kind{}, op); }

std::string_view kind_of(std::span<const Op* const> ops) {
  for (const Op* op : ops) {
    if (kind_of(*op) != kRowOpsKind) return kind_of(*op);
  }
  return kRowOpsKind;
}

std::string stage_name(std::span<const Op* const> ops, std::span<const Buffer> buffers) {
  std::vector<std::string_view> names;
  for (const Op* op : ops) {
    for (const std::string_view name : names_of(*op, buffers)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace moesaic
