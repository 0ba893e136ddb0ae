#include "layers/ngram_embedding.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>
#include <utility>

#include "core/error.h"
#include "layers/gated_delta_net.h"

namespace moesaic {
namespace {

std::uint64_t splitmix64(std::uint64_t& state) {
  std::uint64_t value = state += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

std::int64_t next_prime(std::int64_t after) {
  for (std::int64_t number = std::max<std::int64_t>(after + 1, 2);; ++number) {
    std::int64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (divisor * divisor > number) return number;
  }
}

// Returns the hash with which the model was made. `table` counts the model's tables from 0.
NgramHash derive_ngram_hash(const NgramConfig& config, int table, int vocabulary_size) {
  constexpr int kSeedStep = 10007;
  NgramHash hash{.eos = config.eos};
  std::uint64_t state = config.seed + std::int64_t{kSeedStep} * table;
  splitmix64(state);  // The first number is not used.
  for (int back = 0; back < config.order; ++back)
    hash.multipliers.push_back(
        static_cast<std::int64_t>(2 * (splitmix64(state) % (INT64_MAX / vocabulary_size / 2)) + 1));
  std::int64_t size = config.head_rows - 1;
  for (int earlier = 0; earlier < table * config.heads; ++earlier) size = next_prime(size);
  for (std::int64_t offset = 0; std::ssize(hash.sizes) < config.heads; offset += size) {
    size = next_prime(size);
    hash.sizes.push_back(size);
    hash.offsets.push_back(offset);
  }
  return hash;
}

// The hash's tensors are buffers, which a quantizer may leave out.
std::shared_ptr<const NgramTable> load_ngram_table(const WeightScope& w, const NgramConfig& config,
                                                   NgramHash hash) {
  const auto take = [&](const char* name, std::vector<std::int64_t>& values, std::int64_t min,
                        std::int64_t max, const char* overridden_key) {
    if (!(w / name).exists()) return;
    const auto derived = std::exchange(values, (w / name).integers({std::ssize(values)}, min, max));
    w.options().diagnostics.attempt([&] {
      if (overridden_key != nullptr && values != derived)
        fail("--hf-overrides: {} has no effect beside tensor {}", overridden_key, (w / name).name());
    });
  };
  take("layer_multipliers", hash.multipliers, INT64_MIN, INT64_MAX, config.overrides_seed ? "seed" : nullptr);
  take("ngram_heads_vocab_sizes", hash.sizes, 1, INT_MAX,
       config.overrides_head_rows ? "ngram_vocab_size_base" : nullptr);
  take("ngram_heads_offsets", hash.offsets, 0, INT64_MAX / 2, nullptr);
  // vLLM skips these statistics too.
  (w / "hashstats_").set_aside_by_start();
  (w / "token_lookup").set_aside();

  std::vector<TableShard> shards =
      (w / "ngram_embedding").table(hash.offsets.back() + hash.sizes.back(), config.width / config.heads);
  std::int64_t rows = 0;
  for (const TableShard& shard : shards) rows += shard.info().rows;
  w.options().diagnostics.attempt([&] {
    for (int head = 0; head < config.heads; ++head) {
      if (const std::int64_t end = hash.offsets[head] + hash.sizes[head]; end > rows) {
        fail(
            "tensor {}.ngram_heads_offsets needs a table of {} rows, but the {} shards of {}.ngram_embedding "
            "have {}",
            w.name(), end, shards.size(), w.name(), rows);
      }
    }
  });
  return std::make_shared<const NgramTable>(std::move(hash), std::move(shards));
}

}  // namespace

NgramConfig read_ngram_config(const Config& config) {
  constexpr int kMaxHeadsPerNgram = 1 << 8;
  constexpr int kMaxHeadsInAllLayers = 1 << 11;
  constexpr int kMaxNgramTaps = 8;
  NgramConfig ngrams;
  for (const int number : config.integers("ple_layer_ids")) {
    if (number < 1 || number > read_layer_count(config))
      config.reject("ple_layer_ids", "expected 1 to num_hidden_layers");
    ngrams.layers.push_back(number - 1);
  }
  if (ngrams.layers.empty()) return ngrams;
  // A table's hash depends on its place among the layers.
  std::ranges::sort(ngrams.layers);
  ngrams.layers.erase(std::ranges::unique(ngrams.layers).begin(), ngrams.layers.end());
  ngrams.order = count_up_to(config, NgramHash::kMaxOrder, "ngram_size", 3);
  if (ngrams.order < 2) config.reject("ngram_size", "expected at least 2");
  ngrams.heads = (ngrams.order - 1) * count_up_to(config, kMaxHeadsPerNgram, "heads_per_ngram", 8);
  ngrams.width = count_up_to(config, kMaxHiddenSize, "ple_embed_dim", config.count("hidden_size"));
  if (ngrams.width % ngrams.heads != 0)
    config.reject("ple_embed_dim", fmt::format("expected a multiple of the {} n-gram heads", ngrams.heads));
  ngrams.conv_taps = count_up_to(config, kMaxNgramTaps, "ple_conv_kernel_size", 4);
  if (std::ssize(ngrams.layers) * ngrams.heads > kMaxHeadsInAllLayers)
    config.reject("ple_layer_ids",
                  fmt::format("expected at most {} n-gram heads in all", kMaxHeadsInAllLayers));
  ngrams.head_rows = config.integer("ngram_vocab_size_base", 20'000'000);
  if (const int limit = INT_MAX / 2 / ngrams.heads; ngrams.head_rows < 1 || ngrams.head_rows > limit)
    config.reject("ngram_vocab_size_base", fmt::format("expected 1 to {}", limit));
  ngrams.seed = config.integer("seed", 1234);
  ngrams.overrides_head_rows = config.is_overridden("ngram_vocab_size_base");
  ngrams.overrides_seed = config.is_overridden("seed");
  config.allow_only(R"({"ple_embedding_dtype": "float8_e4m3fn"})");
  const std::vector<int> eos = config.integers("eos_token_id");
  if (eos.empty()) config.reject("eos_token_id", "n-gram embeddings need one");
  ngrams.eos = eos.front();
  return ngrams;
}

Value add_ngram_embeddings(ModelBuilder& m, const WeightScope& w, const NgramConfig& config, int layer,
                           Value streams) {
  const auto table = static_cast<int>(std::ranges::find(config.layers, layer) - config.layers.begin());
  if (table == std::ssize(config.layers)) return streams;
  const int hidden = m.hidden_size;
  const int width = m.ops[streams].width;
  const Value embeddings = m.ops.input("n-gram embeddings", RowDomain::Tokens, RowFormat::F32, config.width);
  m.io.ngram_inputs.push_back(
      {embeddings,
       load_ngram_table(w / "ple_embedding", config, derive_ngram_hash(config, table, m.vocabulary_size))});
  const auto project = [&](const char* name, int outputs) {
    return m.tp.matmul(embeddings,
                       (w / name / "weight").matrix({outputs, config.width}, MatrixRole::KeptFloat));
  };

  // Each stream's gate comes from the scaled dot product of its key and its query.
  const Value keys = m.norm_streams(w / "norm_key", project("key_proj", width));
  const Value products = m.ops.binary(BinaryKind::Multiply, keys, m.norm_streams(w / "norm_query", streams));
  const Weight sum = make_float_weight("n-gram scores", hidden,
                                       std::vector(hidden, 1 / std::sqrt(static_cast<float>(hidden))));
  const Value scores = m.ops.head_matmul(products, std::vector(width / hidden, sum));
  const Value gates = m.ops.unary(UnaryKind::Sigmoid, m.ops.unary(UnaryKind::SignedSqrt, scores, 1e-6F));
  const Value values = m.ops.mix_streams(project("value_proj", hidden), hidden, gates);

  const Value normed = m.norm_streams(w / "norm_conv", values);
  const Value filtered = m.ops.causal_conv(
      normed, m.io.state_updates,
      load_conv_weights(w / "conv1d.weight", width, config.conv_taps, {{0, width}}, config.order));
  return m.ops.add(streams, m.ops.add(values, filtered));
}

}  // namespace moesaic
