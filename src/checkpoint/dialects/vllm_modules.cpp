#include "checkpoint/dialects/vllm_modules.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <string>
#include <utility>
#include <vector>

namespace moesaic {
namespace {

struct Projection {
  std::string_view name;
  std::string_view fused_name;  // empty if vLLM keeps it apart
  std::string_view linear_class;
};

constexpr std::array kProjections{
    Projection{"q_proj", "qkv_proj", "QKVParallelLinear"},
    Projection{"k_proj", "qkv_proj", "QKVParallelLinear"},
    Projection{"v_proj", "qkv_proj", "QKVParallelLinear"},
    Projection{"index_q_proj", "qkv_proj", "QKVParallelLinear"},
    Projection{"index_k_proj", "qkv_proj", "QKVParallelLinear"},
    Projection{"gate_proj", "gate_up_proj", "MergedColumnParallelLinear"},
    Projection{"up_proj", "gate_up_proj", "MergedColumnParallelLinear"},
    Projection{"q_a_proj", "fused_qkv_a_proj", "MergedColumnParallelLinear"},
    Projection{"kv_a_proj_with_mqa", "fused_qkv_a_proj", "MergedColumnParallelLinear"},
    Projection{"wq_a", "fused_wqa_wkv", "MergedColumnParallelLinear"},
    Projection{"wkv", "fused_wqa_wkv", "MergedColumnParallelLinear"},
    Projection{"key_proj", "kv_proj", "MergedColumnParallelLinear"},
    Projection{"value_proj", "kv_proj", "MergedColumnParallelLinear"},
    Projection{"in_proj_qkv", "in_proj_qkvz", "MergedColumnParallelLinear"},
    Projection{"in_proj_z", "in_proj_qkvz", "MergedColumnParallelLinear"},
    Projection{"in_proj_b", "in_proj_ba", "MergedColumnParallelLinear"},
    Projection{"in_proj_a", "in_proj_ba", "MergedColumnParallelLinear"},
    Projection{"q_b_proj", "", "ColumnParallelLinear"},
    Projection{"kv_b_proj", "", "ColumnParallelLinear"},
    Projection{"wq_b", "", "ColumnParallelLinear"},
    Projection{"wo_a", "", "ColumnParallelLinear"},
    Projection{"wo_b", "", "RowParallelLinear"},
    Projection{"o_proj", "", "RowParallelLinear"},
    Projection{"out_proj", "", "RowParallelLinear"},
    Projection{"down_proj", "", "RowParallelLinear"},
};

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }
std::string_view all_but_last_part(std::string_view name) { return name.substr(0, name.rfind('.')); }

// Looks below `parent` for the projection, for the module that it is fused into, or for its own members.
std::optional<int> find_projection(const LayerPatterns& targets, std::string_view parent,
                                   std::string_view name) {
  const auto find = [&](std::string_view part) {
    return targets.find(std::string(parent).append(".").append(part));
  };
  const auto find_member = [&](std::string_view fused_name) {
    std::optional<int> found;
    for (const Projection& member : kProjections) {
      if (!found && member.fused_name == fused_name) found = find(member.name);
    }
    return found;
  };
  if (const std::optional<int> found = find(name)) return found;
  const auto* const own = std::ranges::find(kProjections, name, &Projection::name);
  if (own == kProjections.end()) return find_member(name);
  // A pattern for v_proj may match qkv_proj too, without being meant for q_proj.
  if (own->fused_name.empty() || find_member(own->fused_name)) return std::nullopt;
  return find(own->fused_name);
}

// vLLM and transformers 5 know an expert's projections by their usual names, even if a file has Mixtral's.
std::string_view usual_name(std::string_view projection) {
  if (projection == "w1") return "gate_proj";
  if (projection == "w3") return "up_proj";
  return projection == "w2" ? "down_proj" : projection;
}

std::optional<int> find_under_either_name(const LayerPatterns& targets, std::string_view parent,
                                          std::string_view name) {
  const std::optional<int> found = find_projection(targets, parent, name);
  return found ? found : find_projection(targets, parent, usual_name(name));
}

// The first expert, or else the stack, stands for all of a layer's experts.
std::optional<int> find_expert(const LayerPatterns& targets, std::string_view layer) {
  std::string_view stack = all_but_last_part(layer);
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  if (std::ranges::all_of(last_part(stack), is_digit)) stack = all_but_last_part(stack);
  for (const std::string& parent : {std::string(stack) + ".0", std::string(stack)}) {
    if (const std::optional<int> found = find_under_either_name(targets, parent, last_part(layer)))
      return found;
  }
  return targets.find(stack);
}

// transformers gives some modules other names than their tensors have, and llm-compressor's targets use
// those.
std::string transformers_name(std::string_view layer) {
  constexpr auto kRenamed = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"language_model.model.", "model.language_model."},
       {".block_sparse_moe.", ".mlp."},
       {".index_q_proj", ".indexer.q_proj"},
       {".index_k_proj", ".indexer.k_proj"},
       {".attn.", ".self_attn."},
       {".ffn.", ".mlp."},
       {".indexer.compressor.", ".compressor.indexer."},
       {".wq_a", ".q_a_proj"},
       {"attn.wq_b", "attn.q_b_proj"},
       {".wkv", ".kv_proj"},
       {".wgate", ".gate_proj"},
       {".wo_a", ".o_a_proj"},
       {".wo_b", ".o_b_proj"},
       {"attn.f_", "attn.forget_gate.f_"}});
  std::string name = fmt::format("{}{}.{}", layer.starts_with("layers.") ? "model." : "",
                                 all_but_last_part(layer), usual_name(last_part(layer)));
  // DeepSeek-V3.2's indexer keeps the names that V4's loses.
  if (layer.find(".attn.") != layer.npos) {
    boost::replace_first(name, ".indexer.wq_b", ".compressor.indexer.q_b_proj");
    boost::replace_first(name, ".indexer.weights_proj", ".compressor.indexer.scorer.weights_proj");
  }
  for (const auto& [stored, own] : kRenamed) boost::replace_first(name, stored, own);
  return name;
}

// Returns the classes that could name the layer, with the best match first.
std::vector<std::string_view> module_classes(std::string_view layer, MatrixRole role) {
  if (role == MatrixRole::Embedding) return {"Embedding"};
  if (role == MatrixRole::Head) return {"ParallelLMHead", "Linear"};
  if (role == MatrixRole::Expert) return {"RoutedExperts", "FusedMoE", "Linear"};
  for (const Projection& projection : kProjections) {
    if (last_part(layer) == projection.name || last_part(layer) == projection.fused_name)
      return {"Linear", projection.linear_class};
  }
  return {"Linear", "ReplicatedLinear"};
}

}  // namespace

std::string_view fused_name_of(std::string_view projection) {
  const auto* const own = std::ranges::find(kProjections, usual_name(projection), &Projection::name);
  return own != kProjections.end() && !own->fused_name.empty() ? own->fused_name : projection;
}

bool is_row_parallel(std::string_view projection) {
  const auto* const own = std::ranges::find(kProjections, usual_name(projection), &Projection::name);
  return own != kProjections.end() && own->linear_class == "RowParallelLinear";
}

std::optional<int> find_by_module(const LayerPatterns& targets, std::string_view layer, MatrixRole role) {
  std::optional<int> found =
      role == MatrixRole::Expert
          ? find_expert(targets, layer)
          : find_under_either_name(targets, all_but_last_part(layer), last_part(layer));
  if (!found) found = targets.find(transformers_name(layer));
  for (const std::string_view name : module_classes(layer, role)) {
    if (!found) found = targets.find_class(name);
  }
  return found;
}

}  // namespace moesaic
