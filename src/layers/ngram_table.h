#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "checkpoint/table_shard.h"
#include "program/sampling.h"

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
  // The shards' rows follow each other.
  NgramTable(NgramHash hash, std::vector<TableShard> shards);

  int order() const { return hash_.order(); }
  // Starts to read a token's rows from disk, so that those of a whole step are read at once.
  void prefetch(std::span<const TokenId> latest) const;
  // Writes the rows side by side.
  void look_up(std::span<const TokenId> latest, float* output) const;

 private:
  // Returns a shard, and a row of it.
  std::pair<const TableShard&, std::int64_t> find(std::span<const TokenId> latest, int head) const;

  NgramHash hash_;
  std::vector<TableShard> shards_;
  std::vector<std::int64_t> first_rows_;
};

}  // namespace moesaic
