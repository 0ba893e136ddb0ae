#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"
#include "quant/int8.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr std::size_t kPairBytes = std::size_t{kStripVectors} * kVectorBytes;
constexpr std::size_t kLineBytes = 64;
constexpr std::size_t kStreamAhead = 2048;

// Weights to ask memory for, a little with each step along a strip.
struct Prefetch {
  const std::byte* next;
  std::size_t step;

  void advance() {
    for (std::size_t line = 0; line < kPairBytes; line += kLineBytes) __builtin_prefetch(next + line, 0, 2);
    next += step;
  }
};

using Sums = Floats[kStripVectors];

// A compute type sums Rows rows against one strip, keeping the sums in registers throughout.
struct Int8Product {
  static constexpr int kTileRows = kInt8TileRows;
  static constexpr int kInputsPerWord = 4;

  template <int Rows>
  [[gnu::noinline]] static void tile(const std::byte* const* rows, const std::byte* strip, int depth,
                                     Prefetch prefetch, Sums* result) {
    Ints sums[Rows][kStripVectors]{};
    const std::size_t end = sizeof(int8::RowHeader) + depth;
    for (std::size_t at = sizeof(int8::RowHeader); at < end; at += kWordBytes, strip += kPairBytes) {
      prefetch.advance();
      const Int8Weights first = prepare_int8(load<Ints>(strip));
      const Int8Weights second = prepare_int8(load<Ints>(strip + kVectorBytes));
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        const Ints codes = splat_word(rows[row] + at);
        sums[row][0] = dot4(sums[row][0], first, codes);
        sums[row][1] = dot4(sums[row][1], second, codes);
      }
    }
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      const auto header = load<int8::RowHeader>(rows[row]);
      const auto offset = static_cast<std::uint32_t>(kWeightOffset * header.code_sum);
      result[row][0] = __builtin_convertvector(Ints(Unsigneds(sums[row][0]) - offset), Floats) * header.scale;
      result[row][1] = __builtin_convertvector(Ints(Unsigneds(sums[row][1]) - offset), Floats) * header.scale;
    }
  }
};

template <FloatType Type>
struct FloatProduct {
  static constexpr int kTileRows = kFloatTileRows;
  static constexpr int kInputsPerWord = kWordBytes / kTypeBytes<Type>;

  // Input number Half of each lane's word.
  template <int Half>
  static Floats weights(const std::byte* from) {
    const auto words = load<Unsigneds>(from);
    if constexpr (Type == FloatType::Bf16) return Floats(Half == 0 ? words << 16 : words & 0xFFFF0000);
    if constexpr (Type == FloatType::F16) return low_f16(Ints(words >> (16 * Half)));
    return Floats(words);
  }

  template <int Half, int Rows>
  [[gnu::always_inline]] static void add_input(const std::byte* const* rows, const std::byte* pair,
                                               std::size_t input, Sums (&sums)[Rows]) {
    const Floats first = weights<Half>(pair);
    const Floats second = weights<Half>(pair + kVectorBytes);
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      const Floats x = splat(load<float>(rows[row] + (input + Half) * sizeof(float)));
      sums[row][0] = fma(x, first, sums[row][0]);
      sums[row][1] = fma(x, second, sums[row][1]);
    }
  }

  template <int Rows>
  [[gnu::noinline]] static void tile(const std::byte* const* rows, const std::byte* strip, int depth,
                                     Prefetch prefetch, Sums* result) {
    Sums sums[Rows]{};
    const std::size_t whole = depth - depth % kInputsPerWord;
    for (std::size_t input = 0; input < whole; input += kInputsPerWord, strip += kPairBytes) {
      prefetch.advance();
      add_input<0>(rows, strip, input, sums);
      if constexpr (kInputsPerWord == 2) add_input<1>(rows, strip, input, sums);
    }
    if (depth % kInputsPerWord != 0) add_input<0>(rows, strip, whole, sums);
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      result[row][0] = sums[row][0];
      result[row][1] = sums[row][1];
    }
  }
};

template <FloatType Type>
void finish_as(const MatmulBlock& block, int strip, int first_row, int rows, const Sums* sums) {
  const int lane = strip * kStripVectors * kLanes;
  const int column = block.gated ? strip * kLanes : lane;
  const int count = block.columns - column;
  for (int row = 0; row < rows; ++row) {
    Floats first = sums[row][0];
    Floats second = sums[row][1];
    if (block.scales != nullptr) {
      first *= load<Floats>(block.scales + lane);
      second *= load<Floats>(block.scales + lane + kLanes);
    }
    if (block.bias != nullptr) {
      first += load<Floats>(block.bias + lane);
      second += load<Floats>(block.bias + lane + kLanes);
    }
    std::byte* output = block.output + (first_row + row) * block.output_stride + column * kTypeBytes<Type>;
    store_first<Type>(block.gated ? swiglu(first, second) : first, least(count, kLanes), output);
    if (!block.gated && count > kLanes) {
      store_first<Type>(second, least(count - kLanes, kLanes), output + kLanes * kTypeBytes<Type>);
    }
  }
}

// Scales the sums of one tile and writes them out.
void finish(const MatmulBlock& block, int strip, int first_row, int rows, const Sums* sums) {
  switch (block.output_type) {
    case FloatType::F32: finish_as<FloatType::F32>(block, strip, first_row, rows, sums); break;
    case FloatType::Bf16: finish_as<FloatType::Bf16>(block, strip, first_row, rows, sums); break;
    case FloatType::F16: finish_as<FloatType::F16>(block, strip, first_row, rows, sums); break;
  }
}

template <typename Product>
void multiply(const MatmulBlock& block) {
  const std::size_t strip_bytes =
      (block.depth + Product::kInputsPerWord - 1) / Product::kInputsPerWord * kPairBytes;
  const int tiles = (block.row_count + Product::kTileRows - 1) / Product::kTileRows;
  for (int strip = 0; strip < block.strip_count; ++strip) {
    const std::byte* weights = block.strips + strip * strip_bytes;
    for (int tile = 0, row = 0; tile < tiles; ++tile) {
      const int rows = (block.row_count - row) / (tiles - tile);
      // A lone tile streams the weights. Several reuse a strip from the cache, and each fetches its share of
      // the next one, so that memory and arithmetic stay busy together.
      const Prefetch prefetch = tiles == 1 ? Prefetch{weights + kStreamAhead, kPairBytes}
                                           : Prefetch{weights + strip_bytes + strip_bytes * tile / tiles,
                                                      (kPairBytes + tiles - 1) / tiles};
      Sums sums[Product::kTileRows];
      with_count<Product::kTileRows>(rows, [&](auto count) {
        Product::template tile<count.kValue>(block.rows + row, weights, block.depth, prefetch, sums);
      });
      finish(block, strip, row, rows, sums);
      row += rows;
    }
  }
}

}  // namespace

void matmul(const MatmulBlock& block) {
  switch (block.encoding) {
    case Encoding::F32: multiply<FloatProduct<FloatType::F32>>(block); break;
    case Encoding::Bf16: multiply<FloatProduct<FloatType::Bf16>>(block); break;
    case Encoding::F16: multiply<FloatProduct<FloatType::F16>>(block); break;
    case Encoding::Int8: multiply<Int8Product>(block); break;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
