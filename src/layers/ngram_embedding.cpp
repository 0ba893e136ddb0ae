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

// The table is one tensor, or several that are numbered from 0. Their lengths are taken as they are stored.
std::vector<Weight> load_ngram_shards(const WeightScope& w, const NgramConfig& config) {
  const std::int64_t usual_rows =
      std::min<std::int64_t>(std::int64_t{config.heads} * config.head_rows, INT_MAX);
  const auto take = [&](const WeightScope& shard) {
    const Shape shape{std::clamp<std::int64_t>(shard.stored_rows().value_or(usual_rows), 1, INT_MAX),
                      config.width / config.heads};
    Weight weight = shard.matrix_without_bias(shape, MatrixRole::KeptFloat);
    w.options().diagnostics.attempt([&] {
      if (!float_type_of(weight->info().format.encoding))
        fail("tensor {} is quantized, but an n-gram table must be float", shard.name());
    });
    return weight;
  };
  if ((w / "weight").exists()) return {take(w / "weight")};
  std::vector<Weight> shards{take(w / "shard_0.weight")};
  for (int number = 1;; ++number) {
    const WeightScope shard = w / fmt::format("shard_{}.weight", number);
    if (!shard.exists()) return shards;
    shards.push_back(take(shard));
  }
}

std::shared_ptr<const NgramTable> load_ngram_table(const WeightScope& w, const NgramConfig& config) {
  std::vector<Weight> shards = load_ngram_shards(w / "ngram_embedding", config);
  std::int64_t rows = 0;
  for (const Weight& shard : shards) rows += shard->info().rows;
  NgramHash hash;
  hash.eos = config.eos;
  hash.multipliers = (w / "layer_multipliers").integers({config.order}, INT64_MIN, INT64_MAX);
  hash.sizes = (w / "ngram_heads_vocab_sizes").integers({config.heads}, 1, INT_MAX);
  hash.offsets = (w / "ngram_heads_offsets").integers({config.heads}, 0, INT64_MAX / 2);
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
  constexpr int kMaxNgramTaps = 8;
  NgramConfig ngrams;
  for (const int number : config.integers("ple_layer_ids")) {
    if (number < 1 || number > read_layer_count(config))
      config.reject("ple_layer_ids", "expected 1 to num_hidden_layers");
    ngrams.layers.push_back(number - 1);
  }
  if (ngrams.layers.empty()) return ngrams;
  ngrams.order = count_up_to(config, NgramHash::kMaxOrder, "ngram_size", 3);
  if (ngrams.order < 2) config.reject("ngram_size", "expected at least 2");
  ngrams.heads = (ngrams.order - 1) * count_up_to(config, kMaxHeadsPerNgram, "heads_per_ngram", 8);
  ngrams.width = count_up_to(config, kMaxHiddenSize, "ple_embed_dim", config.count("hidden_size"));
  if (ngrams.width % ngrams.heads != 0)
    config.reject("ple_embed_dim", fmt::format("expected a multiple of the {} n-gram heads", ngrams.heads));
  ngrams.conv_taps = count_up_to(config, kMaxNgramTaps, "ple_conv_kernel_size", 4);
  ngrams.head_rows = config.count("ngram_vocab_size_base", 20'000'000);
  const std::vector<int> eos = config.integers("eos_token_id");
  if (eos.empty()) config.reject("eos_token_id", "n-gram embeddings need one");
  ngrams.eos = eos.front();
  return ngrams;
}

Value add_ngram_embeddings(ModelBuilder& m, const WeightScope& w, const NgramConfig& config, int layer,
                           Value streams) {
  if (std::ranges::count(config.layers, layer) == 0) return streams;
  const int hidden = m.hidden_size;
  const int width = m.ops[streams].width;
  const Value embeddings = m.ops.input("n-gram embeddings", RowDomain::Tokens, RowFormat::F32, config.width);
  m.io.ngram_inputs.push_back({embeddings, load_ngram_table(w / "ple_embedding", config)});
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
