#include "layers/ngram_table.h"

#include <algorithm>

namespace moesaic {

std::int64_t NgramHash::row(std::span<const TokenId> latest, int head) const {
  const std::size_t length = 2 + head / (sizes.size() / (multipliers.size() - 1));
  std::uint64_t mixed = 0;
  bool ended = false;
  for (std::size_t back = 0; back < length; ++back) {
    ended = ended || back >= latest.size() || (back > 0 && latest[back] == eos);
    mixed ^= static_cast<std::uint64_t>(ended ? eos : latest[back]) *
             static_cast<std::uint64_t>(multipliers[back]);
  }
  const std::int64_t remainder = static_cast<std::int64_t>(mixed) % sizes[head];
  return offsets[head] + (remainder < 0 ? remainder + sizes[head] : remainder);
}

NgramTable::NgramTable(NgramHash hash, std::vector<TableShard> shards)
    : hash_(std::move(hash)), shards_(std::move(shards)) {
  std::int64_t first_row = 0;
  for (const TableShard& shard : shards_) {
    first_rows_.push_back(first_row);
    first_row += shard.info().rows;
  }
}

std::pair<const TableShard&, std::int64_t> NgramTable::find(std::span<const TokenId> latest, int head) const {
  const std::int64_t row = hash_.row(latest, head);
  const auto index = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
  return {shards_[index], row - first_rows_[index]};
}

void NgramTable::prefetch(std::span<const TokenId> latest) const {
  for (int head = 0; head < std::ssize(hash_.sizes); ++head) {
    const auto [shard, row] = find(latest, head);
    shard.prefetch(row);
  }
}

// A value that is not finite goes on to the logits, where it fails its own request alone.
void NgramTable::look_up(std::span<const TokenId> latest, float* output) const {
  for (int head = 0; head < std::ssize(hash_.sizes); ++head) {
    const auto [shard, row] = find(latest, head);
    shard.read(row, output);
    output += shard.info().columns;
  }
}

}  // namespace moesaic
