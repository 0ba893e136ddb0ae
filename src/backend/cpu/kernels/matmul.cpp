#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/products.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr std::size_t kStreamAhead = 2048;
// With this few rows a tile takes two strips, for more independent sums and more reads in flight.
constexpr int kMostWideRows = 2;

template <FloatType Type>
void finish_as(const MatmulBlock& block, int strip, int row, const Floats* totals) {
  const int lane = strip * kStripVectors * kLanes;
  const int column = block.gated ? strip * kLanes : lane;
  const int count = block.columns - column;
  Floats first = totals[0];
  Floats second = totals[1];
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
[[gnu::noinline]] void finish(const MatmulBlock& block, int strip, int row, const Floats* totals) {
  switch (block.output_type) {
    case FloatType::F32: finish_as<FloatType::F32>(block, strip, row, totals); break;
    case FloatType::Bf16: finish_as<FloatType::Bf16>(block, strip, row, totals); break;
    case FloatType::F16: finish_as<FloatType::F16>(block, strip, row, totals); break;
  }
}

// Rows rows from `first_row`, times Strips strips that are `strip_gap` apart.
template <typename Product, int Rows, int Strips>
[[gnu::noinline]] void run_tile(const MatmulBlock& block, int first_row, int strip, int strip_gap,
                                Walk walk) {
  constexpr int kVectors = Strips * kStripVectors;
  const int length = block.format.group == 0 ? block.depth : block.format.group;
  const int groups = (block.depth + length - 1) / length;
  Floats totals[Rows][kVectors]{};
  for (int index = 0; index < groups; ++index) {
    Group<kVectors> group;
    group.index = index;
    group.begin = index * length;
    group.end = least(block.depth, (index + 1) * length);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int vector =
          ((strip + v / kStripVectors * strip_gap) * groups + index) * kStripVectors + v % kStripVectors;
      group.scales[v] = load_scales(block.format.scales, block.scales, vector, 1);
      group.zeros[v] =
          block.zeros == nullptr ? Floats{} : load_scales(block.format.zeros, block.zeros, vector, 0);
    }
    Product::template add_group<Rows>(block, block.rows + first_row, walk, group, totals);
  }
  for (int row = 0; row < Rows; ++row) {
    for (int s = 0; s < Strips; ++s)
      finish(block, strip + s * strip_gap, first_row + row, &totals[row][s * kStripVectors]);
  }
}

template <typename Product>
void multiply(const MatmulBlock& block) {
  const std::size_t strip_bytes =
      (block.depth + Product::kInputsPerWord - 1) / Product::kInputsPerWord * kPairBytes;
  // The two strips of a wide tile come from the two halves of the range, which makes two unbroken streams.
  const int half = block.row_count <= kMostWideRows ? block.strip_count / 2 : 0;
  for (int strip = 0; strip < half; ++strip) {
    const std::byte* weights = block.strips + strip * strip_bytes;
    const Walk walk{weights, half * strip_bytes, weights + kStreamAhead, kPairBytes};
    with_count<kMostWideRows>(
        block.row_count, [&](auto rows) { run_tile<Product, rows.kValue, 2>(block, 0, strip, half, walk); });
  }

  const int tiles = (block.row_count + Product::kTileRows - 1) / Product::kTileRows;
  for (int strip = 2 * half; strip < block.strip_count; ++strip) {
    const std::byte* weights = block.strips + strip * strip_bytes;
    for (int tile = 0, row = 0; tile < tiles; ++tile) {
      // A lone tile streams the weights. Several reuse a strip from the cache, and each fetches its share of
      // the next one, so that memory and arithmetic stay busy together.
      const std::size_t ahead = tiles == 1 ? kStreamAhead : strip_bytes + strip_bytes * tile / tiles;
      const Walk walk{weights, 0, weights + ahead, (kPairBytes + tiles - 1) / tiles};
      const int count = (block.row_count - row) / (tiles - tile);
      with_count<Product::kTileRows>(
          count, [&](auto rows) { run_tile<Product, rows.kValue, 1>(block, row, strip, 0, walk); });
      row += count;
    }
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
    case Encoding::F32: return multiply<FloatProduct<F32Decoder>>(block);
    case Encoding::Bf16: return multiply<FloatProduct<Bf16Decoder>>(block);
    case Encoding::F16: return multiply<FloatProduct<F16Decoder>>(block);
    case Encoding::Int8: return multiply<FloatProduct<Int8Decoder>>(block);
    case Encoding::Int4: return multiply<FloatProduct<Int4Decoder>>(block);
    case Encoding::E4M3: return multiply<FloatProduct<Fp8Decoder<4>>>(block);
    case Encoding::E5M2: return multiply<FloatProduct<Fp8Decoder<5>>>(block);
    case Encoding::E2M1: return multiply<FloatProduct<E2M1Decoder>>(block);
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
