#include "backend/reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/sampling.h"
#include "core/threads/step_progress.h"
#include "program/caches.h"

namespace moesaic::reference {

Cache::Cache(const Buffer& buffer, BufferView kv_blocks, const op::AttentionSpec& spec)
    : type_(cache_type(buffer)),
      kv_blocks_(kv_blocks),
      first_length_(spec.cached_dims()[0]),
      second_length_(spec.cached_dims()[1]),
      ratio_(spec.compress_ratio),
      entry_bytes_(buffer.row_bytes() / spec.block_entries()) {}

void Cache::store(int slot, int kv_head, std::span<const float> first, std::span<const float> second) const {
  encode_cached(type_, first, address(slot, kv_head));
  encode_cached(type_, second, address(slot, kv_head) + cached_vector_bytes(type_, first_length_));
}

std::vector<float> Cache::read(const std::int32_t* kv_block_ids, int entry, int kv_head) const {
  const int position = (entry + 1) * ratio_ - 1;
  const std::byte* from =
      address(kv_block_ids[position / kKvBlockSize] * kKvBlockSize + position % kKvBlockSize, kv_head);
  std::vector<float> vectors(first_length_ + second_length_);
  decode_cached(type_, from, std::span(vectors).first(first_length_));
  decode_cached(type_, from + cached_vector_bytes(type_, first_length_),
                std::span(vectors).last(second_length_));
  return vectors;
}

std::byte* Cache::address(int slot, int kv_head) const {
  const std::size_t head_bytes =
      cached_vector_bytes(type_, first_length_) + cached_vector_bytes(type_, second_length_);
  return kv_blocks_.row(slot / kKvBlockSize) + slot % kKvBlockSize / ratio_ * entry_bytes_ +
         kv_head * head_bytes;
}

void attend(std::span<const float> query, float scale, double sink,
            const std::vector<std::vector<float>>& tokens, int value_start, std::span<float> output) {
  note_step_progress();
  std::vector<double> scores(tokens.size());
  for (std::size_t key = 0; key < tokens.size(); ++key) {
    for (std::size_t d = 0; d < query.size(); ++d) scores[key] += query[d] * double{tokens[key][d]} * scale;
  }
  const double largest = std::max(std::ranges::max(scores), sink);
  for (double& score : scores) score = std::exp(score - largest);
  const double total = std::accumulate(scores.begin(), scores.end(), std::exp(sink - largest));
  for (std::size_t d = 0; d < output.size(); ++d) {
    double sum = 0;
    for (std::size_t key = 0; key < tokens.size(); ++key) sum += scores[key] * tokens[key][value_start + d];
    output[d] = static_cast<float>(sum / total);
  }
}

VisibleKeys visible_keys(const op::Attention& op, int position, const std::int32_t* selected) {
  const int end = position + 1;
  VisibleKeys keys;
  const auto add = [](std::vector<int>& list, int first, int last) {
    for (; first < last; ++first) list.push_back(first);
  };
  int begin = op.spec.window > 0 ? std::max(0, end - op.spec.window) : 0;
  if (op.selection) {
    const op::SelectionSpec& spec = op.selection->spec;
    for (const int candidate : std::span(selected, spec.chosen(end))) {
      if (op.compressed) {
        keys.entries.push_back(candidate);
      } else {
        add(keys.tokens, candidate * spec.unit, (candidate + 1) * spec.unit);
      }
    }
    if (!op.compressed) begin = spec.candidates(end) * spec.unit;
  } else if (op.compressed) {
    add(keys.entries, 0, end / op.compressed->ratio);
  }
  add(keys.tokens, begin, end);
  return keys;
}

std::vector<float> compress(const op::Compress& op, const Cache& cache, const std::int32_t* kv_block_ids,
                            int position) {
  const auto [width, gate_width] = op.spec.cached_dims();
  const int halves = op.overlaps ? 2 : 1;
  std::vector<float> output(width / halves);
  const int end = position + 1;
  if (end % op.ratio != 0) return output;
  const int begin = std::max(0, end - halves * op.ratio);
  std::vector<std::vector<float>> tokens;
  for (int token = begin; token < end; ++token) tokens.push_back(cache.read(kv_block_ids, token, 0));

  for (std::size_t channel = 0; channel < output.size(); ++channel) {
    std::vector<double> values, gates;
    for (int token = begin; token < end; ++token) {
      const std::size_t at = channel + (op.overlaps && token >= end - op.ratio ? output.size() : 0);
      const std::vector<float>& stored = tokens[token - begin];
      values.push_back(stored[at]);
      gates.push_back(gate_width == 0 ? 0
                                      : double{stored[width + at]} +
                                            op.biases[at + std::size_t{1} * (token % op.ratio) * width]);
    }
    const double largest = std::ranges::max(gates);
    for (double& gate : gates) gate = std::exp(gate - largest);
    output[channel] =
        static_cast<float>(std::inner_product(values.begin(), values.end(), gates.begin(), 0.0) /
                           std::accumulate(gates.begin(), gates.end(), 0.0));
  }
  return output;
}

void select_candidates(const op::Indexer& op, const Cache& cache, const std::int32_t* kv_block_ids,
                       int position, std::span<const float> queries, std::span<const float> head_weights,
                       std::int32_t* output) {
  note_step_progress();
  const op::SelectionSpec& spec = op.selection;
  const std::size_t dim = op.spec.head_dim;
  const std::size_t heads = queries.size() / dim;
  const int candidates = spec.candidates(position + 1);
  const int unit_keys = spec.per_head ? spec.unit : 1;
  std::vector<std::vector<float>> scores(spec.per_head ? heads : 1,
                                         std::vector<float>(candidates, -INFINITY));
  for (int entry = 0; entry < candidates * unit_keys; ++entry) {
    const std::vector<float> key = cache.read(kv_block_ids, entry, 0);
    double sum = 0;
    for (std::size_t head = 0; head < heads; ++head) {
      double product = 0;
      for (std::size_t d = 0; d < dim; ++d) product += double{queries[head * dim + d]} * key[d];
      if (spec.per_head) {
        float& best = scores[head][entry / unit_keys];
        best = std::max(best, static_cast<float>(product));
      }
      sum += (head_weights.empty() ? 1 : head_weights[head]) * std::max(product, 0.0);
    }
    if (!spec.per_head) scores[0][entry] = static_cast<float>(sum);
  }
  for (const std::vector<float>& row : scores) {
    std::vector<int> best = ranking(row);
    best.resize(spec.chosen(position + 1));
    std::ranges::sort(best);
    best.resize(spec.top_k, -1);
    output = std::ranges::copy(best, output).out;
  }
}

}  // namespace moesaic::reference
