#include "cluster/agreement.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "checkpoint/dialects/dialect.h"
#include "checkpoint/dialects/modelslim.h"
#include "checkpoint/tensor_store.h"
#include "core/build_id.h"
#include "core/digest.h"
#include "engine/startup/cache_types.h"
#include "engine/startup/devices.h"
#include "engine/startup/sizing.h"
#include "program/caches.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;

constexpr std::size_t kMaxQuotedBytes = 200;

std::string format_digest(const Digest& digest) { return fmt::format("digest {:016x}", digest.value()); }

std::string digest_of(std::string_view bytes) {
  Digest digest;
  digest.add(bytes);
  return format_digest(digest);
}

std::string on_or_off(bool on) { return on ? "on" : "off"; }

// JSON is compared as parsed, so spacing, line ends and the order of keys do not count.
void add_descriptions(Facts& facts, const std::filesystem::path& folder) {
  SortedJson config = read_sorted_json(folder / "config.json");
  for (const char* provenance : {"_name_or_path", "transformers_version"}) config.erase(provenance);
  facts.emplace_back("the checkpoint's config.json", digest_of(config.dump()));
  if (const auto description = find_modelslim_description(folder)) {
    facts.emplace_back("the checkpoint's quantization description",
                       digest_of(read_sorted_json(*description).dump()));
  }
  if (const std::filesystem::path settings = folder / "hf_quant_config.json"; exists(settings))
    facts.emplace_back("the checkpoint's hf_quant_config.json", digest_of(read_sorted_json(settings).dump()));
}

void add_tensors(Facts& facts, const std::filesystem::path& folder, const Config& config) {
  const TensorStore store(folder, detect_dialect(folder, config)->file_stem());
  const std::vector<const Tensor*> tensors = store.untaken();
  Digest table;
  for (const Tensor* tensor : tensors)
    table.add(tensor->name + ' ' + tensor->dtype + to_string(tensor->shape));
  facts.emplace_back("the checkpoint's table of tensors",
                     fmt::format("{} names, {}", tensors.size(), format_digest(table)));
}

// The digest covers all that a grammar's masks depend on.
std::string describe(const Tokenizer& tokenizer) {
  Digest digest;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    digest.add(tokenizer.bytes(token));
    if (tokenizer.is_special(token)) digest.add("special");
  }
  return fmt::format("{} tokens, {}", tokenizer.size(), format_digest(digest));
}

// A flag that is not given, and has no default, is left out.
void add_flags(Facts& facts, const EngineOptions& options) {
  const SchedulerLimits step = choose_step_limits(options);
  const std::optional<CacheType> cache = parse_cache_type(options.kv_cache_dtype);
  facts.insert(facts.end(),
               {
                   {"--tensor-parallel-size", std::to_string(options.parallel.tensor_parallel_size)},
                   {"--cpu-moe", on_or_off(offloads_experts(options))},
                   {"--enable-expert-parallel", on_or_off(options.parallel.expert_parallel)},
                   {"--max-num-batched-tokens", std::to_string(step.max_step_tokens)},
                   {"--max-num-seqs", std::to_string(step.max_sequences)},
                   {"--long-prefill-token-threshold", std::to_string(step.max_chunk_tokens)},
                   {"--enable-chunked-prefill", on_or_off(step.chunked_prefill)},
                   {"--enable-prefix-caching", on_or_off(step.prefix_caching)},
                   {"--scheduling-policy", step.by_priority ? "priority" : "fcfs"},
                   {"--dtype", options.dtype ? std::string(name_of(*options.dtype)) : "auto"},
                   {"--kv-cache-dtype", std::string(cache ? name_of(*cache) : "auto")},
                   {"--fuse-experts", on_or_off(options.fuse_experts)},
               });
  for (const auto& [name, value] : describe(options.cache_types)) facts.emplace_back(name, value);
  if (options.max_model_len) facts.emplace_back("--max-model-len", std::to_string(*options.max_model_len));
  if (options.quantization) facts.emplace_back("--quantization", *options.quantization);
  // By default nodes only look drafts up, which each may do or not.
  if (options.speculation && !options.speculation->is_adaptive())
    facts.emplace_back("--speculative-config", describe(*options.speculation));
  if (options.hf_overrides) {
    const std::string text = parse_sorted_json(*options.hf_overrides, "--hf-overrides").dump();
    facts.emplace_back("--hf-overrides", text.size() > kMaxQuotedBytes ? digest_of(text) : text);
  }
}

}  // namespace

Facts facts_to_agree_on(const std::filesystem::path& folder, const Config& config,
                        const EngineOptions& options, const Tokenizer* tokenizer) {
  Facts facts{{"the build of moesaic", fmt::format("{}, {}", MOESAIC_VERSION, build_id())}};
  add_descriptions(facts, folder);
  add_tensors(facts, folder, config);
  if (tokenizer != nullptr) facts.emplace_back("the tokenizer", describe(*tokenizer));
  add_flags(facts, options);
  return facts;
}

}  // namespace moesaic
