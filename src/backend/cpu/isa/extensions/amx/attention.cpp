#include "backend/cpu/isa/extensions/amx/kernels.h"
#include "backend/cpu/isa/extensions/amx/tiles.h"
#include "backend/cpu/kernels/key_tile.h"

// This kernel runs attention on bf16 tiles for a 16-bit KV cache; an 8-bit cache stays on the vector kernels.
// A query is three bf16 parts, and a softmax weight is two, which keep 17 bits. Both lie in panels as a
// matmul's rows do, and the cache is unpacked into columns, a pair of vectors at a time.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr int kWeightParts = 2;
constexpr int kF16Parts = 2;
constexpr int kStep = kBf16StepInputs;
static_assert(kStep == 2 * kSquareSide && kStep == kPair && kMaxQueries % kPanelRows == 0);

constexpr int steps_for(int inputs) { return (inputs + kStep - 1) / kStep; }

// Puts the parts of two inputs into each column's word. No part has a bit in its lower half.
[[gnu::always_inline]] inline void store_f16_parts(Floats even, Floats odd, std::byte* to) {
  Floats evens[kF16Parts], odds[kF16Parts];
  cut_into_parts(even, evens);
  cut_into_parts(odd, odds);
  store(Unsigneds(evens[0]) >> 16 | Unsigneds(odds[0]), to);
  store(Unsigneds(even - evens[0]) >> 16 | Unsigneds(odd - odds[0]), to + kColumnStepBytes);
}

// Row panels hold some rows' parts as [panel][step][part][row][the step's inputs].
struct RowPanels {
  std::byte* start;
  int parts;
  int steps;
  std::size_t part_bytes;

  RowPanels(std::byte* memory, int rows, int row_parts, int row_steps)
      : start(memory),
        parts(row_parts),
        steps(row_steps),
        part_bytes(std::size_t{kVectorBytes} * min(rows, kPanelRows)) {}

  std::size_t step_bytes() const { return parts * part_bytes; }
  std::byte* row(std::size_t index) const {
    return start + index / kPanelRows * steps * step_bytes() + index % kPanelRows * kVectorBytes;
  }
};

template <CacheType Type>
class AmxAttention : KeyTile {
 public:
  explicit AmxAttention(const AttentionTile& tile)
      : KeyTile(tile),
        key_steps_(steps_for(layout_.dims[0]) + (layout_.latent ? steps_for(layout_.dims[1]) : 0)),
        queries_(tile.panels, tile.query_count, kF32Parts, key_steps_),
        weights_(queries_.row(kMaxQueries), rows_, kWeightParts, kKeyTileSize / kStep),
        columns_(weights_.row(kMaxQueries)),
        tiles_(tile.query_count) {
    const int steps = key_steps_ + steps_for(layout_.dims[value_part_]);
    const int panels = (rows_ + kPanelRows - 1) / kPanelRows;
    // The lookahead advances when a step of columns is unpacked, and again when each panel multiplies it.
    plan_lookahead((panels + 1) * steps * kKvBlockSize / kStep);
  }

  void run() {
    if (!tile_.same_queries) stage_queries();
    score_keys();
    find_maxima();
    turn_scores_into_weights(
        steps_for(keys_) * kStep, [panels = weights_](int row, std::size_t key, Floats first, Floats second) {
          store_row_parts<kWeightParts>(first, second, panels.row(row) + key / kStep * panels.step_bytes(),
                                        panels.part_bytes);
        });
    update_summaries();
    weigh_values();
  }

 private:
  static constexpr int kColumnParts = Type == CacheType::F16 ? kF16Parts : 1;
  static constexpr std::size_t kStepBytes = kColumnParts * kColumnStepBytes;
  static constexpr std::size_t kCodeLineBytes = std::size_t{2} * kSquareSide;
  static constexpr std::size_t kSquareBytes = kSquareSide * kCodeLineBytes;
  // These zeros stand in for the squares that pad a step.
  alignas(kLineBytes) static constexpr std::byte kZeros[kSquareBytes]{};

  void stage_queries() const {
    const float* from = tile_.queries;
    for (int query = 0; query < tile_.query_count; ++query) {
      std::byte* to = queries_.row(query);
      for (int part = 0; part < (layout_.latent ? 2 : 1); from += layout_.dims[part++]) {
        for (int channel = 0; channel < layout_.dims[part]; channel += kStep, to += queries_.step_bytes()) {
          const Floats second =
              channel + kLanes < layout_.dims[part] ? load<Floats>(from + channel + kLanes) : Floats{};
          store_row_parts<kF32Parts>(load<Floats>(from + channel), second, to, queries_.part_bytes);
        }
      }
    }
  }

  const std::byte* square(int key, int part, int channel) const {
    if (key >= keys_ || channel >= layout_.dims[part]) return kZeros;
    return kv_blocks_[key / kKvBlockSize] + offset(part, channel / kSquareSide);
  }

  // Unpacks half a step of one vector's columns, from a square whose lines are the inputs. The lines before
  // `begin` and from `end` on are zeros.
  static void unpack_square(const std::byte* from, int begin, int end, std::byte* to) {
    const Unsigneds interleaved =
        Unsigneds{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + 0x100000;
    alignas(kLineBytes) std::byte masked[kSquareBytes];
    if (begin > 0 || end < kSquareSide) {
      __builtin_memset(masked, 0, kSquareBytes);
      for (int line = begin > 0 ? begin : 0; line < min(end, kSquareSide); ++line)
        __builtin_memcpy(masked + line * kCodeLineBytes, from + line * kCodeLineBytes, kCodeLineBytes);
      from = masked;
    }
#pragma GCC unroll 8
    for (int line = 0; line < kSquareSide; line += 2, from += 2 * kCodeLineBytes, to += kPairBytes) {
      if constexpr (Type == CacheType::F16) {
        store_f16_parts(load_f16(from), load_f16(from + kCodeLineBytes), to);
      } else {
        store(_mm512_permutexvar_epi16(__m512i(interleaved), _mm512_loadu_si512(from)), to);
      }
    }
  }

  // Unpacks a whole step of one vector's columns, from two squares whose lines are the columns.
  static void unpack_transposed(const std::byte* first, const std::byte* second, std::byte* to) {
    Ints lines[kColumnParts][kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i, first += kCodeLineBytes, second += kCodeLineBytes) {
      if constexpr (Type == CacheType::F16) {
        store_row_parts<kColumnParts>(load_f16(first), load_f16(second),
                                      reinterpret_cast<std::byte*>(&lines[0][i]), sizeof lines[0]);
      } else {
        lines[0][i] =
            Ints(_mm512_inserti64x4(_mm512_zextsi256_si512(load<__m256i>(first)), load<__m256i>(second), 1));
      }
    }
#pragma GCC unroll 2
    for (int part = 0; part < kColumnParts; ++part, to += kColumnStepBytes) {
      transpose(lines[part]);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(lines[part][i], to + i * kPairBytes);
    }
  }

  void unpack_keys(int first_key) {
    std::byte* step = columns_;
    for (int part = 0; part < (layout_.latent ? 2 : 1); ++part) {
      for (int channel = 0; channel < layout_.dims[part]; channel += kStep, step += kStepBytes) {
        lookahead_.step();
        for (int vector = 0; vector < kStripVectors; ++vector) {
          const std::byte* first = square(first_key + vector * kLanes, part, channel);
          const std::byte* second = square(first_key + vector * kLanes, part, channel + kSquareSide);
          std::byte* const to = step + vector * std::size_t{kVectorBytes};
          if (layout_.latent) {
            unpack_transposed(first, second, to);
          } else {
            unpack_square(first, 0, kSquareSide, to);
            unpack_square(second, 0, kSquareSide, to + kColumnStepBytes / 2);
          }
        }
      }
    }
  }

  void unpack_values(int channel, int begin, int end) {
    for (int key = begin / kStep * kStep; key < steps_for(end) * kStep; key += kSquareSide) {
      if (key % kStep == 0) lookahead_.step();
      std::byte* const to = columns_ + key / kStep * kStepBytes + key % kStep / 2 * kPairBytes;
      unpack_square(square(key, value_part_, channel), begin - key, end - key, to);
      unpack_square(square(key, value_part_, channel + kLanes), begin - key, end - key, to + kVectorBytes);
    }
  }

  template <int RowParts>
  void multiply(const RowPanels& panels, int first_row, int rows, int first_step, int steps, void* sums,
                std::size_t row_bytes) {
    const auto run = [&]<typename Sums>(Sums) __attribute__((always_inline)) {
      Operand from{panels.row(first_row) + first_step * panels.step_bytes(), rows_ > kTileRows};
      Operand columns{columns_ + first_step * kStepBytes, steps * kStepBytes > kMaxKeptBytes};
      Sums::clear();
      for (int step = first_step; step < steps;
           ++step, from.data += panels.step_bytes(), columns.data += kStepBytes) {
        Sums::template add<RowParts, kColumnParts>(from, panels.part_bytes, columns);
        lookahead_.step();
      }
      Sums::store(sums, row_bytes);
    };
    rows > kTileRows ? run(TileSums<true, false>{}) : run(TileSums<false, false>{});
  }

  void score_keys() {
    int first = 0;
    for (int key = first_key_; key < keys_; key += kPair) {
      unpack_keys(key);
      while (visible_[first] <= key) ++first;
      for (int query = (skipped_ + first) / kPanelRows * kPanelRows; query < skipped_ + rows_;
           query += kPanelRows) {
        multiply<kF32Parts>(queries_, query, tile_.query_count - query, 0, key_steps_,
                            tile_.scores + std::ptrdiff_t{query} * kKeyTileSize + key,
                            kKeyTileSize * sizeof(float));
      }
    }
  }

  // A key that a row does not see has a weight of zero, which leaves its sums alone unless the value is
  // infinite or NaN.
  bool values_are_finite(int begin, int end) const {
    constexpr std::uint16_t kExponent = Type == CacheType::F16 ? 0x7C00 : 0x7F80;
    const __m256i exponent = _mm256_set1_epi16(kExponent);
    for (int key = begin; key < end; ++key) {
      for (int channel = 0; channel < layout_.dims[value_part_]; channel += kSquareSide) {
        const auto codes =
            load<__m256i>(square(key, value_part_, channel) + key % kKvBlockSize * kCodeLineBytes);
        if (_mm256_cmpeq_epi16_mask(codes & exponent, exponent) != 0) return false;
      }
    }
    return true;
  }

  void weigh_values() {
    if (values_are_finite(hidden_[0], hidden_[rows_ - 1]) && values_are_finite(visible_[0], keys_))
      return weigh_values(0, rows_);
    for (int begin = 0, end = 0; begin < rows_; begin = end) {
      while (end < rows_ && hidden_[end] == hidden_[begin] && visible_[end] == visible_[begin]) ++end;
      weigh_values(begin, end);
    }
  }

  void weigh_values(int begin, int end) {
    for (int channel = 0; channel < layout_.dims[value_part_]; channel += kPair) {
      unpack_values(channel, hidden_[begin], visible_[end - 1]);
      for (int first = begin / kPanelRows * kPanelRows; first < end; first += kPanelRows) {
        const int last = min(first + kPanelRows, end);
        const int from = first < begin ? begin : first;
        Floats sums[kPanelRows][kStripVectors];
        multiply<kWeightParts>(weights_, first, last - first, hidden_[from] / kStep,
                               steps_for(visible_[last - 1]), sums, kPairBytes);
        fold(from, last, channel, sums + (from - first));
      }
    }
  }

  void fold(int begin, int end, int channel, const Floats (*sums)[kStripVectors]) const {
    const bool fresh = tile_.fresh;
    const std::size_t stride = tile_.summary_stride / sizeof(float);
    float* to = weighted_values(begin) + channel;
    for (int row = begin; row < end; ++row, ++sums, to += stride) {
      // Without the zero, other rows' keys could decide the sign of a sum that vanishes.
      Floats left = (*sums)[0] + 0.0F;
      Floats right = (*sums)[1] + 0.0F;
      if (!fresh) {
        left = fold_values(load<Floats>(to), earlier_rescales_[row], left, added_rescales_[row]);
        right = fold_values(load<Floats>(to + kLanes), earlier_rescales_[row], right, added_rescales_[row]);
      }
      store(left, to);
      store(right, to + kLanes);
    }
  }

  const int key_steps_;
  const RowPanels queries_;
  const RowPanels weights_;
  std::byte* const columns_;
  const TilesInUse tiles_;
};

}  // namespace

bool attend_with_amx(const AttentionTile& tile) {
  if (tile.layout.type == CacheType::Bf16) AmxAttention<CacheType::Bf16>(tile).run();
  if (tile.layout.type == CacheType::F16) AmxAttention<CacheType::F16>(tile).run();
  return tile.layout.type == CacheType::Bf16 || tile.layout.type == CacheType::F16;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
