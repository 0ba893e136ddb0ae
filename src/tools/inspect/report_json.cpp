#include <nlohmann/json.hpp>

#include "core/json.h"
#include "tools/inspect/report.h"

namespace moesaic {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* evidence_name(Evidence evidence) {
  if (evidence == Evidence::Files) return "files";
  return evidence == Evidence::Headers ? "headers" : "config";
}

Json deployment(const Forecast& forecast) {
  const ParallelLayout& layout = forecast.layout;
  Json ranks = Json::array();
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const RankForecast& memory = forecast.ranks[rank];
    ranks.push_back({{"replica", layout.replica_of(rank)},
                     {"node", layout.node_of(rank)},
                     {"weight_bytes", memory.weights.all},
                     {"expert_bytes", memory.weights.experts},
                     {"kv_cache_bytes", memory.cache_bytes},
                     {"state_cache_bytes", memory.state_bytes},
                     {"scratch_bytes", memory.scratch_bytes}});
  }
  return {{"whole_experts", layout.expert_parallel()},
          {"ranks", ranks},
          {"bytes_per_token_between_nodes", forecast.traffic.between_nodes},
          {"bytes_per_token_within_nodes", forecast.traffic.within_nodes}};
}

}  // namespace

std::string to_json(const Preflight& preflight) {
  Json json{{"architecture", text_or_null(preflight.architecture)},
            {"dialect", text_or_null(preflight.dialect)},
            {"matrices", Json::array()},
            {"engine", nullptr},
            {"memory", nullptr},
            {"deployment", nullptr},
            {"faults", preflight.faults},
            {"evidence", preflight.model_found ? Json(evidence_name(preflight.evidence)) : Json()},
            {"download_bytes", value_or_null(preflight.download_bytes)},
            {"checkpoint_folder", value_or_null(preflight.checkpoint_folder)},
            {"assumptions", preflight.assumptions},
            {"unchecked", preflight.unchecked},
            {"opens", value_or_null(preflight.opens())},
            {"fits", value_or_null(preflight.fits())}};
  for (const MatrixGroup& group : preflight.matrices) {
    json["matrices"].push_back({{"name", group.kind.name},
                                {"layers", group.layers},
                                {"experts", group.experts},
                                {"shape", group.kind.shape},
                                {"stored_type", text_or_null(group.kind.stored_type)},
                                {"format", text_or_null(group.kind.format)},
                                {"activations", text_or_null(group.kind.activations)},
                                {"layout", preflight.describe_layout(group)},
                                {"bytes", group.bytes}});
  }
  if (const std::optional<Forecast>& forecast = preflight.forecast) {
    json["engine"] = {
        {"isa", text_or_null(forecast->isa)},
        {"threads", forecast->threads},
        {"fused", forecast->fused},
        {"max_model_len", forecast->sizes.max_model_len},
        {"max_num_seqs", forecast->sizes.limits.max_sequences},
        {"max_num_batched_tokens", forecast->sizes.limits.max_step_tokens},
        {"cache_type", forecast->cache_type},
        {"sliding_window", forecast->sizes.limits.window > 1 ? forecast->sizes.limits.window : 0},
        {"state_slots", forecast->sizes.limits.state_slots},
        {"max_drafts", forecast->sizes.limits.max_drafts},
        {"draft_layer", forecast->sizes.limits.draft_layer}};
    json["memory"] = {{"weight_bytes", forecast->weight_bytes},
                      {"resident_weight_bytes", forecast->resident_bytes},
                      {"ngram_table_bytes", preflight.table_bytes()},
                      {"kv_cache_bytes", forecast->cache_bytes},
                      {"kv_cache_bytes_per_token", forecast->cache_rows.kv_block / kKvBlockSize},
                      {"window_cache_bytes_per_token", forecast->cache_rows.window_block / kKvBlockSize},
                      {"state_cache_bytes", forecast->state_bytes},
                      {"state_bytes_per_sequence", forecast->cache_rows.state_slot},
                      {"scratch_bytes", forecast->scratch_bytes},
                      {"needed_bytes", forecast->needed_bytes()},
                      {"machine_bytes", forecast->machine_bytes}};
    json["deployment"] = deployment(*forecast);
  }
  return to_text(json, 2);
}

}  // namespace moesaic
