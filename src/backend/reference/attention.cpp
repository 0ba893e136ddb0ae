#include "backend/reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/threads/step_progress.h"
#include "program/caches.h"

namespace moesaic::reference {

Cache::Cache(const Buffer& buffer, BufferView kv_blocks, int first_length, int second_length)
    : type_(cache_type(buffer)),
      kv_blocks_(kv_blocks),
      first_length_(first_length),
      second_length_(second_length),
      token_bytes_(buffer.row_bytes() / kKvBlockSize) {}

void Cache::store(int slot, int kv_head, std::span<const float> first, std::span<const float> second) const {
  encode_cached(type_, first, address(slot, kv_head));
  encode_cached(type_, second, address(slot, kv_head) + cached_vector_bytes(type_, first_length_));
}

std::vector<std::vector<float>> Cache::read(const std::int32_t* kv_block_ids, int begin, int end,
                                            int kv_head) const {
  std::vector<std::vector<float>> tokens(end - begin, std::vector<float>(first_length_ + second_length_));
  for (int position = begin; position < end; ++position) {
    const std::byte* from =
        address(kv_block_ids[position / kKvBlockSize] * kKvBlockSize + position % kKvBlockSize, kv_head);
    const std::span<float> to = tokens[position - begin];
    decode_cached(type_, from, to.first(first_length_));
    decode_cached(type_, from + cached_vector_bytes(type_, first_length_), to.last(second_length_));
  }
  return tokens;
}

std::byte* Cache::address(int slot, int kv_head) const {
  const std::size_t head_bytes =
      cached_vector_bytes(type_, first_length_) + cached_vector_bytes(type_, second_length_);
  return kv_blocks_.row(slot / kKvBlockSize) + slot % kKvBlockSize * token_bytes_ + kv_head * head_bytes;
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

}  // namespace moesaic::reference
