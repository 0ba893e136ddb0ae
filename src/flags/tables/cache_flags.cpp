#include "flags/tables/engine_flags.h"

#include "core/error.h"
#include "core/json_view.h"
#include "core/text.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

void add_skipped_layer(FlagText text, CacheTypeOptions& options) {
  if (!parse_optional(text)) return;
  const std::optional<int> number = parse_whole<int>(text);
  if (number.value_or(-1) < 0 && text != kSlidingWindowLayers)
    fail("'{}' is neither a layer's number nor {}", text, kSlidingWindowLayers);
  options.skipped_layers.insert(number ? std::to_string(*number) : text);
}

std::optional<CacheType> read_indexer_type(const JsonView& value) {
  const std::string name = value.string().value_or("auto");
  if (value && !value.is_one_of(R"(["auto", "bf16", "bfloat16", "float16", "int8", "fp8", "fp8_e4m3"])"))
    value.reject("is not supported; it may be auto, bf16, float16, int8 or fp8");
  return name == "bf16" ? CacheType::Bf16 : parse_cache_type(name);
}

void apply_attention_config(FlagText text, CacheTypeOptions& options) {
  constexpr std::string_view kIndexerType = "indexer_kv_dtype";
  if (!parse_optional(text)) return;
  const JsonView config = JsonView::parse(without_size_letters(text), "the value");
  if (const JsonView both_ways = config["use_non_causal"]; both_ways.boolean().value_or(false))
    both_ways.reject("is not supported: attention is causal");
  options.indexer = read_indexer_type(config[kIndexerType]);
  for (const std::string& key : config.keys()) {
    if (key != kIndexerType)
      report_no_effect("--attention-config key " + key, "moesaic has its own attention kernels");
  }
}

}  // namespace

std::vector<Flag> cache_type_flags(EngineOptions& options) {
  return {
      {"--kv-cache-dtype", "TYPE",
       "bfloat16, float16, or on a CPU int8 or fp8, which take about half the memory (default: auto, which "
       "follows --dtype)",
       [&](FlagText text) {
         parse_cache_type(text);
         options.kv_cache_dtype = text;
       }},
      {"--kv-cache-dtype-skip-layers", "LAYER",
       "Layers whose KV cache follows --dtype all the same: numbers from 0, or sliding_window",
       [&](FlagText text) { add_skipped_layer(text, options.cache_types); }, Flag::Form::List},
      {"-ac,--attention-config", "JSON",
       "Its key indexer_kv_dtype is the type of a sparse model's index keys: bf16, float16, or on a CPU int8 "
       "or fp8 (default: auto, which follows --dtype)",
       [&](FlagText text) { apply_attention_config(text, options.cache_types); }, Flag::Form::JsonText},
  };
}

}  // namespace moesaic
