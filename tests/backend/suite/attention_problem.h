#pragma once

#include <cmath>

#include "backend/suite/harness.h"

namespace moesaic::test {

inline constexpr int kKeyTileSize = 128;  // of every back end

op::AttentionSpec gqa(int query_heads, int kv_heads, int head_dim);
op::AttentionSpec mla(int heads, int latent_dim, int rotary_dim);
op::AttentionSpec windowed(op::AttentionSpec spec, int window);
op::AttentionSpec sparse(op::AttentionSpec spec);

struct AttentionCase {
  std::vector<int> lengths;  // of whole sequences
  op::AttentionSpec spec;
  CacheType type = CacheType::Bf16;
  std::vector<std::int32_t> attending;  // the only tokens that attend; all do if it is empty
  int poisoned_token = -1;              // all that it stores is `poison`
  bool hard_values = false;  // the first values are those that are hardest to round, and the last zero
  std::optional<FloatType> query_type;  // to which the queries are rounded beforehand
  bool sinks = false;
  bool f16_as_bf16 = false;  // what an f16 cache holds is rounded again
  float outlier = 1;         // multiplies one channel of all that is stored, and divides that of the queries
  float poison = NAN;
  std::optional<int> poisoned_part;            // or else both
  std::optional<op::SelectionSpec> selection;  // Each row gets a random one.
  int compress_ratio = 0;                      // of the compressed keys, if there are any
};

// A back end that rounds to the cache's 16-bit type takes no f32 cache.
std::vector<CacheType> attention_cache_types(const Candidate& candidate);
AttentionRounding rounding_of(const Candidate& candidate, CacheType type);
// Returns how far int16 operands may move an output, as a fraction of the largest value.
double int16_rounding(int channels);

// The sequences lie on shuffled KV blocks. If there is a window, a block that no row sees is full of NaN.
class AttentionProblem : public Problem {
 public:
  explicit AttentionProblem(const AttentionCase& wanted);

  testing::AssertionResult matches_the_reference(const Candidate& candidate, const Output& output) const;

  Value result;

 private:
  std::vector<int> unseen_tokens() const;
  RowDomain attending_domain() const {
    return case_.attending.empty() ? RowDomain::Tokens : RowDomain::Outputs;
  }
  Value attending_rows(Value all);
  // A token's queries and selection do not depend on which other tokens attend.
  Value queries(int width);
  op::Selection random_selection(const op::SelectionSpec& spec);
  Value stored(int part, const std::vector<int>& poisoned_tokens);
  Value cache_of(const op::AttentionSpec& spec, const AttentionMetadata& metadata,
                 const std::vector<int>& poisoned_tokens);
  op::CompressedKeys compressed_keys();

  const AttentionCase case_;
  const std::vector<Token> tokens_;
  std::vector<int> attending_;
};

void expect_the_reference_in_prefill_and_decode(const Candidate& candidate,
                                                const std::vector<AttentionCase>& cases);

}  // namespace moesaic::test
