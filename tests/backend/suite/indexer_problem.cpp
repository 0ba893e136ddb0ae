#include "backend/suite/indexer_problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moesaic::test {

IndexerProblem::IndexerProblem(const IndexerCase& wanted)
    : Problem(std::accumulate(wanted.lengths.begin(), wanted.lengths.end(), 0)), case_(wanted) {
  cache_type = case_.type;
  const AttentionMetadata metadata = place_rows();
  const Value stored = keys();
  std::vector<float> queries = numbers(case_.heads * case_.dim);
  for (std::size_t first = 0; first < queries.size(); first += case_.dim) queries[first] = 0;
  if (case_.nan_period > 0) queries.back() = NAN;
  std::optional<Value> head_weights;
  if (case_.weighted) head_weights = input(RowFormat::F32, case_.heads, numbers(case_.heads));
  result = ops.indexer(input(RowFormat::F32, case_.heads * case_.dim, queries), head_weights, stored,
                       metadata, case_.spec, FloatType::Bf16)
               .candidates;
}

// A token that does not select keeps its slot, but says that it is in its sequence's first unit. Such tokens
// come first, so that the positions of a sequence's rows still never decrease.
AttentionMetadata IndexerProblem::place_rows() {
  std::vector<Token> tokens = tokens_of(case_.lengths);
  const auto stated_position = [&](const Token& token) {
    const bool selects =
        case_.selecting == 0 || token.position >= case_.lengths[token.sequence] - case_.selecting;
    return selects ? token.position : token.position % case_.spec.unit;
  };
  std::ranges::stable_sort(
      tokens, {}, [&](const Token& token) { return std::pair(token.sequence, stated_position(token)); });
  AttentionMetadata metadata = place(tokens);
  std::vector<std::int32_t> positions(tokens.size());
  std::ranges::transform(tokens, positions.begin(), stated_position);
  metadata.positions = input(RowFormat::I32, 1, positions);
  return metadata;
}

// A long context has many rows, so their numbers repeat a short run, whose length is a prime.
std::vector<float> IndexerProblem::numbers(int width) {
  constexpr std::size_t kPeriod = 10007;
  const std::size_t count = std::size_t{1} * counts[RowDomain::Tokens] * width;
  std::vector<float> run = uniform(static_cast<int>(std::min(count, kPeriod)), 3);
  if (case_.exact) std::ranges::transform(run, run.begin(), [](float value) { return std::round(value); });
  std::vector<float> all;
  while (all.size() < count) all.insert(all.end(), run.begin(), run.end());
  all.resize(count);
  return all;
}

// The first channel, which the queries ignore, makes an 8-bit key's scale a power of two.
Value IndexerProblem::keys() {
  std::vector<float> all = numbers(case_.dim);
  for (std::size_t first = 0; first < all.size(); first += case_.dim) {
    const std::span key(&all[first], case_.dim);
    key.front() = case_.type == CacheType::Int8 ? 127 : 448;
    const float scale = std::ldexp(1.0F, between(-1, 1));
    for (float& value : key) value *= scale;
    if (case_.nan_period > 0 && between(1, case_.nan_period) == 1) key.back() = NAN;
  }
  return input(RowFormat::F32, case_.dim, all);
}

}  // namespace moesaic::test
