#include "backend/suite/attention_problem.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace moesaic::test {
namespace {

// The first value makes the scale 1, so that the others lie between two codes, or on a subnormal one.
std::vector<float> halfway_codes(CacheType type) {
  if (type == CacheType::Int8) return {-127, 0.5F, 1.5F, -2.5F, 126.5F, 0.50001F, -0.0F};
  return {-448, 17, 19, -21, 432, 17.001F, 0x1p-10F, 0x3p-10F, -0x5p-9F, 0xFp-10F, -0.0F};
}

}  // namespace

op::AttentionSpec gqa(int query_heads, int kv_heads, int head_dim) {
  return {query_heads, kv_heads, head_dim, 0.5F};
}

op::AttentionSpec mla(int heads, int latent_dim, int rotary_dim) {
  return op::AttentionSpec::latent(heads, latent_dim, rotary_dim,
                                   2 / std::sqrt(static_cast<float>(latent_dim)));
}

op::AttentionSpec windowed(op::AttentionSpec spec, int window) {
  spec.window = window;
  return spec;
}

op::AttentionSpec sparse(op::AttentionSpec spec) {
  spec.sparse = true;
  return spec;
}

std::vector<CacheType> attention_cache_types(const Candidate& candidate) {
  std::vector types{CacheType::Bf16, CacheType::F16, CacheType::Int8, CacheType::E4M3};
  if (candidate.attention_rounding != AttentionRounding::ToCacheType) types.push_back(CacheType::F32);
  return types;
}

AttentionRounding rounding_of(const Candidate& candidate, CacheType type) {
  return type == CacheType::F32 ? AttentionRounding::None : candidate.attention_rounding;
}

// A stored vector is at least 2^14 units long, and a number is off by at most a unit and a half. Its length
// is at most that of a vector that is all of the largest value.
double int16_rounding(int channels) { return 1.5 * 0x1p-14 * std::sqrt(channels); }

AttentionProblem::AttentionProblem(const AttentionCase& wanted)
    : Problem(std::accumulate(wanted.lengths.begin(), wanted.lengths.end(), 0)),
      case_(wanted),
      tokens_(tokens_of(wanted.lengths)),
      attending_(wanted.attending.empty() ? tokens_.size() : wanted.attending.size()) {
  std::iota(attending_.begin(), attending_.end(), 0);
  std::ranges::copy(case_.attending, attending_.begin());
  cache_type = case_.type;
  const AttentionMetadata metadata = place(tokens_);
  counts[RowDomain::Outputs] = static_cast<int>(case_.attending.size());
  AttentionMetadata readers = metadata;
  readers.positions = attending_rows(metadata.positions);
  readers.sequences = attending_rows(metadata.sequences);

  const op::AttentionSpec& spec = case_.spec;
  std::vector<int> poisoned_tokens = unseen_tokens();
  if (case_.poisoned_token >= 0) poisoned_tokens.push_back(case_.poisoned_token);
  const Value cache = cache_of(spec, metadata, poisoned_tokens);
  const Value main_queries = queries(spec.query_heads * spec.head_dim);
  std::optional<Value> rotary_queries;
  if (spec.rotary_key_dim > 0) rotary_queries = queries(spec.query_heads * spec.rotary_key_dim);
  std::vector<float> sinks = uniform(case_.sinks ? spec.query_heads : 0, 8);
  SparseKeys keys;
  if (case_.compress_ratio > 0) keys.compressed = compressed_keys();
  if (case_.selection) keys.selection = random_selection(*case_.selection);
  result = ops.attention(main_queries, cache, readers, spec, rotary_queries, std::move(sinks), keys);
}

// For a back end that rounds to floats, the reference gets rounded inputs. What remains is the rounding of
// the softmax weights, which moves an output no further than storing it in that type would. Integers must
// do no worse than rounding the queries alone to bf16 does.
testing::AssertionResult AttentionProblem::matches_the_reference(const Candidate& candidate,
                                                                 const Output& output) const {
  const AttentionRounding rounding = rounding_of(candidate, case_.type);
  if (rounding == AttentionRounding::None) return close(output, on_reference(result), 1e-5);
  const bool is_f16 = case_.type == CacheType::F16 && rounding == AttentionRounding::ToCacheType;
  AttentionCase rounded = case_;
  rounded.query_type = is_f16 ? FloatType::F16 : FloatType::Bf16;
  rounded.f16_as_bf16 = rounding == AttentionRounding::ToBf16;
  const AttentionProblem twin(rounded);
  const Output expected = twin.on_reference(twin.result);
  if (rounding != AttentionRounding::ToInt16) return close(output, expected, is_f16 ? 0x1p-11 : 0x1p-8);
  const Output exact = on_reference(result);
  return close(output, exact, distance(expected, exact) + int16_rounding(case_.spec.head_dim));
}

std::vector<int> AttentionProblem::unseen_tokens() const {
  if (case_.spec.window == 0 || case_.attending.empty()) return {};
  // A KV block is named by its first token.
  const auto block_of = [&](int token) { return token - tokens_[token].position % kKvBlockSize; };
  std::set<int> seen_blocks;
  for (const int token : case_.attending) {
    for (int back = 0; back < std::min(case_.spec.window, tokens_[token].position + 1); ++back)
      seen_blocks.insert(block_of(token - back));
  }
  std::vector<int> unseen;
  for (int token = 0; token < std::ssize(tokens_); ++token) {
    if (!seen_blocks.contains(block_of(token))) unseen.push_back(token);
  }
  return unseen;
}

Value AttentionProblem::attending_rows(Value all) {
  if (case_.attending.empty()) return all;
  return ops.gather_rows(input(RowFormat::I32, 1, case_.attending, RowDomain::Outputs), all);
}

Value AttentionProblem::queries(int width) {
  const std::uint32_t seed = random();
  std::vector<float> rows;
  for (const int token : attending_) {
    std::vector<float> row = Problem(0, seed + token).uniform(width, 4);
    row.front() /= case_.outlier;
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return input(RowFormat::F32, width, rounded_to(case_.query_type.value_or(FloatType::F32), rows),
               attending_domain());
}

Value AttentionProblem::stored(int part, const std::vector<int>& poisoned_tokens) {
  const int width = case_.spec.kv_heads * case_.spec.cached_dims()[part];
  std::vector<float> values = uniform(counts[RowDomain::Tokens] * width);
  for (std::size_t first = 0; first < values.size(); first += width) values[first] *= case_.outlier;
  for (const std::ptrdiff_t token : poisoned_tokens) {
    if (case_.poisoned_part.value_or(part) == part)
      std::fill_n(values.begin() + token * width, width, case_.poison);
  }
  if (case_.hard_values) {
    std::ranges::copy(is_scaled(case_.type) ? halfway_codes(case_.type) : halfway_values(), values.begin());
    std::fill(values.end() - width, values.end(), 0);
  }
  if (case_.f16_as_bf16 && case_.type == CacheType::F16)
    values = rounded_to(FloatType::Bf16, rounded_to(FloatType::F16, values));
  return input(RowFormat::F32, width, values);
}

Value AttentionProblem::cache_of(const op::AttentionSpec& spec, const AttentionMetadata& metadata,
                                 const std::vector<int>& poisoned_tokens) {
  const Value first = stored(0, poisoned_tokens);
  return ops.cache_write(first, stored(1, poisoned_tokens), metadata, spec, FloatType::Bf16);
}

// They have a block table of their own, and the rows that end no group are poisoned.
op::CompressedKeys AttentionProblem::compressed_keys() {
  op::AttentionSpec spec = windowed(case_.spec, 0);
  spec.compress_ratio = case_.compress_ratio;
  std::vector<int> unwritten;
  for (int token = 0; token < std::ssize(tokens_); ++token) {
    if ((tokens_[token].position + 1) % spec.compress_ratio != 0) unwritten.push_back(token);
  }
  const AttentionMetadata metadata = place(tokens_);
  return {metadata.block_table, cache_of(spec, metadata, unwritten), spec.compress_ratio};
}

op::Selection AttentionProblem::random_selection(const op::SelectionSpec& spec) {
  const int heads = spec.per_head ? case_.spec.kv_heads : 1;
  std::vector<std::int32_t> rows;
  for (const int token : attending_) {
    std::vector<std::int32_t> candidates(spec.candidates(tokens_[token].position + 1));
    std::iota(candidates.begin(), candidates.end(), 0);
    std::mt19937 own_random(token);
    for (int head = 0; head < heads; ++head) {
      const std::size_t end = rows.size() + spec.top_k;
      std::ranges::sample(candidates, std::back_inserter(rows), spec.top_k, own_random);
      rows.resize(end, -1);
    }
  }
  return {input(RowFormat::I32, heads * spec.top_k, rows, attending_domain()), spec};
}

void expect_the_reference_in_prefill_and_decode(const Candidate& candidate,
                                                const std::vector<AttentionCase>& cases) {
  for (const AttentionCase& wanted : cases) {
    SCOPED_TRACE(&wanted - cases.data());
    const AttentionProblem problem(wanted);
    const Output prefill = problem.on(candidate, problem.result);
    EXPECT_TRUE(problem.matches_the_reference(candidate, prefill));
    EXPECT_TRUE(same_bits(problem.row_by_row(candidate, problem.result), prefill));
    EXPECT_TRUE(same_bits(problem.on(candidate, problem.result, {.threads = 3}), prefill));
  }
}

}  // namespace moesaic::test
