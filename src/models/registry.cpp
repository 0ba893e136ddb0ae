#include "models/registry.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "models/families.h"

namespace moesaic {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  Model (*build)(const Config&, const WeightScope&, const Rank&);
};

constexpr std::array kFamilies{
    Family{"DeepseekV3ForCausalLM", "deepseek_v3", models::deepseek_v3},
    Family{"GraniteMoeForCausalLM", "granitemoe", models::granite_moe},
    Family{"LlamaForCausalLM", "llama", models::llama},
    Family{"PanguUltraMoEForCausalLM", "pangu_ultra_moe", models::pangu_ultra_moe},
    Family{"Qwen3ForCausalLM", "qwen3", models::qwen3},
    Family{"Qwen3MoeForCausalLM", "qwen3_moe", models::qwen3_moe},
};

const Family& find_family(const Config& config) {
  const std::string_view key = config.spelling({"architectures", "model_type"});
  const std::vector<std::string> names = config.texts(key);
  std::string known;
  for (const Family& family : kFamilies) {
    if (std::ranges::count(names, key == "model_type" ? family.model_type : family.architecture) > 0)
      return family;
    known.append(known.empty() ? "" : ", ").append(family.architecture);
  }
  config.reject(key, "this architecture is not supported; these are: " + known);
}

}  // namespace

std::vector<Model> open_shards(const std::filesystem::path& folder, const Config& config,
                               const LoadOptions& options, const std::vector<Rank>& ranks) {
  const Family& family = find_family(config);
  Checkpoint checkpoint(folder, config, options);
  std::vector<Model> shards;
  for (const Rank& rank : ranks) {
    shards.push_back(family.build(config, WeightScope(checkpoint), rank));
    if (options.draft_layer && !shards.back().io.draft)
      fail("--speculative-config: {} has no draft (MTP) layer; the method ngram needs none", folder.string());
    if (shards.size() == 1) checkpoint.finish();
  }
  return shards;
}

Model open_model(const std::filesystem::path& folder, const Config& config, const LoadOptions& options) {
  return std::move(open_shards(folder, config, options, {Rank{}}).front());
}

}  // namespace moesaic
