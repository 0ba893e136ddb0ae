#include "layers/ngram_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

// Advice changes no result, so its failure is ignored.
void advise_pages(const std::byte* start, std::size_t bytes, int advice) {
  static const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(start) % page_bytes;
  madvise(const_cast<std::byte*>(start - into_page), into_page + bytes, advice);
}

}  // namespace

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

NgramTable::NgramTable(NgramHash hash, std::vector<Weight> shards) : hash_(std::move(hash)) {
  std::int64_t first_row = 0;
  for (Weight& weight : shards) {
    const WeightInfo& info = weight->info();
    const std::byte* const rows = weight->in_place();
    shards_.push_back({std::move(weight), rows, first_row});
    first_row += info.rows;
  }
}

std::size_t NgramTable::bytes() const {
  std::size_t total = 0;
  for (const Shard& shard : shards_) total += shard.weight->info().bytes();
  return total;
}

std::pair<const WeightInfo&, const std::byte*> NgramTable::find(std::span<const TokenId> latest,
                                                                int head) const {
  const std::int64_t row = hash_.row(latest, head);
  const Shard& shard = *std::prev(std::ranges::upper_bound(shards_, row, {}, &Shard::first_row));
  const WeightInfo& info = shard.weight->info();
  return {info, shard.rows + (row - shard.first_row) * info.row_bytes()};
}

// A page fault would read far ahead, and this reads only the row's own pages.
void NgramTable::prefetch(std::span<const TokenId> latest) const {
  for (int head = 0; head < std::ssize(hash_.sizes); ++head) {
    const auto [info, row] = find(latest, head);
    advise_pages(row, info.row_bytes(), MADV_WILLNEED);
  }
}

// A value that is not finite goes on to the logits, where it fails its own request alone.
void NgramTable::look_up(std::span<const TokenId> latest, float* output) const {
  for (int head = 0; head < std::ssize(hash_.sizes); ++head) {
    const auto [info, row] = find(latest, head);
    decode_elements(info.format.encoding, row, info.columns, output);
    output += info.columns;
  }
}

}  // namespace moesaic
