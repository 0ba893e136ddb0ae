#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/sampling.h"
#include "program/weights/weight.h"

namespace moesaic {

// The hash says which rows of an n-gram table a token reads: one for each head. The heads of bigrams come
// first, then those of trigrams, and so on.
struct NgramHash {
  static constexpr int kMaxOrder = 8;

  std::vector<std::int64_t> multipliers;     // for a token and for each of those before it
  std::vector<std::int64_t> sizes, offsets;  // Each head has a range of the table's rows.
  TokenId eos = 0;                           // An n-gram does not reach past this token.

  int order() const { return static_cast<int>(multipliers.size()); }
  // `latest` has the token and then those before it, as many as order() or as the sequence has.
  std::int64_t row(std::span<const TokenId> latest, int head) const;
};

// An n-gram table can be larger than memory, so it stays in its files, which are mapped. The host looks up
// each step's rows, and gives them to the program as an input. Every method may be called from any thread.
class NgramTable {
 public:
  // The shards are float, and their rows follow each other.
  NgramTable(NgramHash hash, std::vector<Weight> shards);

  int order() const { return hash_.order(); }
  std::size_t bytes() const;
  // Starts to read a token's rows from disk, so that those of a whole step are read at once.
  void prefetch(std::span<const TokenId> latest) const;
  // Writes the rows side by side.
  void look_up(std::span<const TokenId> latest, float* output) const;

 private:
  struct Shard {
    Weight weight;
    const std::byte* rows;
    std::int64_t first_row;
  };

  std::pair<const WeightInfo&, const std::byte*> find(std::span<const TokenId> latest, int head) const;

  NgramHash hash_;
  std::vector<Shard> shards_;
};

}  // namespace moesaic
