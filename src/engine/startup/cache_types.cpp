#include "engine/startup/cache_types.h"

#include <fmt/format.h>

#include "program/caches.h"

namespace moesaic {
namespace {

constexpr const char* kSkipFlag = "--kv-cache-dtype-skip-layers";
constexpr const char* kSparseKey = "enable_sparse_sfa_c8";
constexpr const char* kIndexerKey = "indexer_kv_dtype or enable_sparse_li_c8";

struct LayerCache {
  const op::CacheWrite* write;
  std::string layer;  // the number of its layer, as vLLM's flag spells it
  bool is_sliding;    // The layer sees only a window, and no compressed keys.
};

// Every decoder layer has one attention op or one delta rule, which follows the layer's writes. The draft
// layer's graph follows the backbone's, so that layer is numbered on from the others, as in vLLM.
std::vector<LayerCache> caches_by_layer(const Program& program) {
  std::vector<LayerCache> caches;
  int layer = 0;
  std::size_t first = 0;  // of this layer's caches
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* write = std::get_if<op::CacheWrite>(&op); write != nullptr && !write->keeps_type)
        caches.push_back({write, std::to_string(layer)});
      const auto* attention = std::get_if<op::Attention>(&op);
      if (attention == nullptr && !std::holds_alternative<op::DeltaRule>(op)) continue;
      for (; first < caches.size(); ++first)
        caches[first].is_sliding =
            attention != nullptr && attention->spec.window > 0 && !attention->compressed;
      ++layer;
    }
  }
  return caches;
}

}  // namespace

std::vector<std::string> choose_cache_types(Program& program, const EngineOptions& options) {
  const CacheTypeOptions& given = options.cache_types;
  const std::optional<CacheType> usual = parse_cache_type(options.kv_cache_dtype);
  std::set<std::string> idle_skips = given.skipped_layers;
  bool uses_sparse_type = false;
  bool has_indexer = false;
  for (const auto& [write, layer, is_sliding] : caches_by_layer(program)) {
    const op::AttentionSpec& spec = write->spec;
    std::optional<CacheType> type = usual;
    if (!spec.is_attended()) {
      has_indexer = true;
      type = given.indexer;
    } else if (!usual && spec.sparse && given.sparse_int8) {
      uses_sparse_type = true;
      type = CacheType::Int8;
    }
    if (!type) continue;
    const bool skips_window = is_sliding && given.skipped_layers.contains(kSlidingWindowLayers);
    if (spec.is_attended() && (skips_window || given.skipped_layers.contains(layer))) {
      idle_skips.erase(layer);
      if (skips_window) idle_skips.erase(kSlidingWindowLayers);
      continue;
    }
    program[write->cache] = cache_buffer(spec, *type);
  }

  std::vector<std::string> notices;
  if (!idle_skips.empty()) {
    notices.push_back(fmt::format("{} {} has no effect: no KV cache there would have had another type",
                                  kSkipFlag, fmt::join(idle_skips, " ")));
  }
  if (given.sparse_int8 && !uses_sparse_type) {
    notices.push_back(fmt::format("{} has no effect: {}", kSparseKey,
                                  usual ? "--kv-cache-dtype is given" : "the model has no sparse attention"));
  }
  if (given.indexer && !has_indexer)
    notices.push_back(fmt::format("{} has no effect: the model has no indexer", kIndexerKey));
  return notices;
}

std::vector<std::pair<std::string, std::string>> describe(const CacheTypeOptions& options) {
  std::vector<std::pair<std::string, std::string>> settings;
  if (!options.skipped_layers.empty())
    settings.emplace_back(kSkipFlag, fmt::to_string(fmt::join(options.skipped_layers, " ")));
  if (options.sparse_int8) settings.emplace_back(kSparseKey, "true");
  if (options.indexer) settings.emplace_back(kIndexerKey, name_of(*options.indexer));
  return settings;
}

}  // namespace moesaic
