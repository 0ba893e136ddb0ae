#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/products.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

// Bytes to prefetch ahead, over all of a tile's streams. Measured on Zen 3, where twice as many are slower.
constexpr std::size_t kStreamAhead = 2048;
// With this few rows a tile takes two strips, for more independent sums and more reads in flight.
constexpr int kMostWideRows = 2;
constexpr int kLeastExpandedRows = 13;

template <FloatType Type>
void finish_as(const MatmulBlock& block, int strip, int row, const Floats* totals, float factor) {
  const int lane = strip * kStripVectors * kLanes;
  const int column = block.gated ? strip * kLanes : lane;
  const int count = block.columns - column;
  Floats first = totals[0] * factor;
  Floats second = totals[1] * factor;
  if (block.bias != nullptr) {
    first += load<Floats>(block.bias + lane);
    second += load<Floats>(block.bias + lane + kLanes);
  }
  std::byte* output = block.output + row * block.output_stride + column * kTypeBytes<Type>;
  store_first<Type>(block.gated ? swiglu(first, second) : first, least(count, kLanes), output);
  if (!block.gated && count > kLanes) {
    store_first<Type>(second, least(count - kLanes, kLanes), output + kLanes * kTypeBytes<Type>);
  }
}

// Writes out one row's totals for one strip.
[[gnu::noinline]] void finish(const MatmulBlock& block, int strip, int row, const Floats* totals,
                              float factor) {
  switch (block.output_type) {
    case FloatType::F32: finish_as<FloatType::F32>(block, strip, row, totals, factor); break;
    case FloatType::Bf16: finish_as<FloatType::Bf16>(block, strip, row, totals, factor); break;
    case FloatType::F16: finish_as<FloatType::F16>(block, strip, row, totals, factor); break;
  }
}

// The scales and zero points of each group, for Strips strips that are `gap` apart.
template <int Strips>
class Groups {
 public:
  Groups(const MatmulBlock& block, int strip, int gap)
      : block_(block),
        length_(block.format.group == 0 ? block.depth : block.format.group),
        count_((block.depth + length_ - 1) / length_),
        first_(strip * count_),
        gap_(gap * count_) {}

  int count() const { return count_; }

  [[gnu::always_inline]] Group<Strips * kStripVectors> operator[](int index) const {
    Group<Strips * kStripVectors> group;
    group.index = index;
    group.begin = index * length_;
    group.end = least(block_.depth, (index + 1) * length_);
#pragma GCC unroll 8
    for (int v = 0; v < Strips * kStripVectors; ++v) {
      group.scales[v] = splat(1);
      group.zeros[v] = Floats{};
    }
    load_scales(block_.format.scales, block_.scales, first_ + index, gap_, group.scales);
    if (block_.zeros != nullptr)
      load_scales(block_.format.zeros, block_.zeros, first_ + index, gap_, group.zeros);
    return group;
  }

 private:
  const MatmulBlock& block_;
  int length_, count_;
  int first_, gap_;  // in groups
};

struct Tile {
  int first_row;
  int strip;
  int strip_gap;
  float factor;  // on the totals
};

template <typename Product, int Rows, int Strips>
[[gnu::noinline]] void run_tile(const MatmulBlock& block, Tile tile, Walk walk) {
  const Groups<Strips> groups(block, tile.strip, tile.strip_gap);
  Floats totals[Rows][Strips * kStripVectors];
  clear(totals);
  for (int index = 0; index < groups.count(); ++index) {
    Product::template add_group<Rows>(block, block.rows + tile.first_row, walk, groups[index], totals);
  }
  for (int row = 0; row < Rows; ++row) {
    for (int s = 0; s < Strips; ++s) {
      finish(block, tile.strip + s * tile.strip_gap, tile.first_row + row, &totals[row][s * kStripVectors],
             tile.factor);
    }
  }
}

template <typename Product>
std::size_t strip_bytes(const MatmulBlock& block) {
  return (block.depth + Product::kInputsPerWord - 1) / Product::kInputsPerWord * kPairBytes;
}

// Takes all rows through one strip. A lone tile streams the weights. Several reuse them from the cache, and
// each fetches its share of the `next` strip, so that memory and arithmetic stay busy together.
template <typename Product>
void run_strip(const MatmulBlock& block, int strip, const std::byte* weights, float factor,
               const std::byte* next, std::size_t next_bytes) {
  const int tiles = (block.row_count + Product::kTileRows - 1) / Product::kTileRows;
  const std::size_t steps = tiles * strip_bytes<Product>(block) / kPairBytes;
  for (int tile = 0, row = 0; tile < tiles; ++tile) {
    const Walk walk{weights, 0, tiles == 1 ? weights + kStreamAhead : next + next_bytes * tile / tiles,
                    (next_bytes + steps - 1) / steps};
    const int count = (block.row_count - row) / (tiles - tile);
    with_count<Product::kTileRows>(
        count, [&](auto rows) { run_tile<Product, rows.kValue, 1>(block, {row, strip, 0, factor}, walk); });
    row += count;
  }
}

template <typename Product>
void multiply(const MatmulBlock& block, float factor = 1) {
  const std::size_t bytes = strip_bytes<Product>(block);
  // The two strips of a wide tile come from the two halves of the range, which makes two unbroken streams.
  const int half = block.row_count <= kMostWideRows ? block.strip_count / 2 : 0;
  for (int strip = 0; strip < half; ++strip) {
    const std::byte* weights = block.strips + strip * bytes;
    const Walk walk{weights, half * bytes, weights + kStreamAhead / 2, kPairBytes};
    with_count<kMostWideRows>(block.row_count, [&](auto rows) {
      run_tile<Product, rows.kValue, 2>(block, {0, strip, half, factor}, walk);
    });
  }
  for (int strip = 2 * half; strip < block.strip_count; ++strip) {
    const std::byte* weights = block.strips + strip * bytes;
    run_strip<Product>(block, strip, weights, factor, weights + bytes, bytes);
  }
}

// Writes a strip as f32, whole words at a time, without its scales.
template <typename Element>
void expand(const MatmulBlock& block, int strip, const std::byte* pair) {
  const Groups<1> groups(block, strip, 0);
  std::byte* to = block.scratch;
  for (int index = 0; index < groups.count(); ++index) {
    const Group<kStripVectors> group = groups[index];
    for (std::size_t start = group.begin; start < group.end;
         start += Element::kInputsPerWord, pair += kPairBytes) {
      const Unsigneds words[]{load<Unsigneds>(pair), load<Unsigneds>(pair + kVectorBytes)};
#pragma GCC unroll 16
      for (int i = 0; i < kStripVectors * Element::kInputsPerWord; ++i, to += kVectorBytes) {
        store(FloatProduct<Element>::template weight<true>(words[i % 2], i / 2, group.zeros[i % 2]), to);
      }
    }
  }
}

// With many rows, each strip is decoded once, into the cache. The arithmetic is the same either way.
template <typename Element>
void multiply_float_rows(const MatmulBlock& block) {
  if (Element::kCheap || block.row_count < kLeastExpandedRows || block.scratch == nullptr) {
    return multiply<FloatProduct<Element>>(block, Element::kFactor);
  }
  const std::size_t bytes = strip_bytes<FloatProduct<Element>>(block);
  for (int strip = 0; strip < block.strip_count; ++strip) {
    const std::byte* weights = block.strips + strip * bytes;
    expand<Element>(block, strip, weights);
    run_strip<FloatProduct<F32Decoder>>(block, strip, block.scratch, Element::kFactor, weights + bytes,
                                        bytes);
  }
}

void multiply_int8_rows(const MatmulBlock& block) {
  if (block.format.encoding == Encoding::Int4) return multiply<IntegerProduct<Int4Dot>>(block);
  for (int row = 0; row < block.row_count; ++row) {
    if (load<Int8RowHeader>(block.rows[row]).has_lowest != 0)
      return multiply<IntegerProduct<FullRangeInt8Dot>>(block);
  }
  multiply<IntegerProduct<Int8Dot>>(block);
}

}  // namespace

void matmul(const MatmulBlock& block) {
  if (block.int8_rows) return multiply_int8_rows(block);
  switch (block.format.encoding) {
    case Encoding::F32: return multiply_float_rows<F32Decoder>(block);
    case Encoding::Bf16: return multiply_float_rows<Bf16Decoder>(block);
    case Encoding::F16: return multiply_float_rows<F16Decoder>(block);
    case Encoding::Int8: return multiply_float_rows<Int8Decoder>(block);
    case Encoding::Int4: return multiply_float_rows<Int4Decoder>(block);
    case Encoding::E4M3: return multiply_float_rows<Fp8Decoder<4>>(block);
    case Encoding::E5M2: return multiply_float_rows<Fp8Decoder<5>>(block);
    case Encoding::E2M1: return multiply_float_rows<E2M1Decoder>(block);
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
