#pragma once

#include "backend/cpu/kernels/vector_math.h"

// This header computes exact int8 products on an instruction set whose only byte multiply gives 16-bit sums
// of two products.
//
// Widening each such sum to 32 bits, and keeping it clear of saturation, costs three more instructions. Here
// a run of several words is instead summed in 16 bits, and widened once. The weights are made unsigned, up to
// 255, so the sum fits if the positive codes that meet in it add up to at most 128, and the negative ones
// too. A word of codes that would break this is taken out of its run, and multiplied on its own: it is
// spilled. Codes scaled by a row's maximum are mostly small, so few are. The sums are the same either way.
namespace moesaic::cpu::MOESAIC_ISA {

// A vector header defines PairProducts if its instruction set has only that multiply; see avx2.h.
struct PairProducts;

// This many bytes of a strip stay in the first-level cache while all rows are multiplied by them.
inline constexpr int kChunkBytes = 16 << 10;

template <typename Pairs>
concept Defined = requires { sizeof(Pairs); };

// The accumulator packs the rows of a block in the order in which tiles take them through a strip: by chunk
// of inputs, by tile, by piece of one vector, and by row.
template <typename Pairs>
class Int16Accumulator {
 public:
  using Sums = Ints[kStripVectors];

  Int16Accumulator(const MatmulBlock& block, int chunk_inputs, std::byte* scratch)
      : block_(block),
        four_bit_(block.format.encoding == Encoding::Int4),
        chunk_inputs_(chunk_inputs),
        weights_(scratch),
        codes_(weights_ + kChunkInputs / kWordBytes * kPairBytes),
        code_bytes_(static_cast<std::size_t>(block.row_count) * pieces_in(block.depth) * kVectorBytes),
        spills_(reinterpret_cast<Spill*>(codes_ + code_bytes_)) {}

  // The sums are taken as if this offset had been added to each weight.
  int offset() const { return four_bit_ ? 8 : 128; }

  // Returns false if the codes are so large that another kernel would be faster.
  bool pack() {
    run_ = four_bit_ ? kLongestRun : choose_run();
    if (run_ == 0) return false;
    rewind();
    for (int begin = 0; begin < block_.depth; begin += chunk_inputs_) {
      const int inputs = min(chunk_inputs_, block_.depth - begin);
      for (int first = 0; first < block_.row_count; first += kTileRows) {
        const int rows = min(kTileRows, block_.row_count - first);
        for (int row = 0; row < rows; ++row) {
          with_run([&](auto run) {
            pack_row<run.kValue>(codes_of(first + row) + begin, inputs, next_codes_ + row * kVectorBytes,
                                 rows * kVectorBytes);
          });
          if ((next_spill_ - spills_) * sizeof(Spill) > code_bytes_) return false;
        }
        next_codes_ += rows * pieces_in(inputs) * kVectorBytes;
      }
    }
    return true;
  }

  // Call rewind() before each strip.
  void rewind() {
    next_codes_ = codes_;
    next_spill_ = spills_;
  }

  // Adds the products of the next chunk to each row's sums, and meanwhile fetches some later weights.
  void add_chunk(const std::byte* pairs, int inputs, const std::byte* later, std::size_t later_bytes,
                 Sums* sums) {
    make_unsigned(pairs, inputs);
    const int pieces = pieces_in(inputs);
    const int steps = pieces * ((block_.row_count + kTileRows - 1) / kTileRows);
    Ahead ahead{later, static_cast<int>((later_bytes / kLineBytes + steps - 1) / steps)};
    for (int first = 0; first < block_.row_count; first += kTileRows) {
      const int count = min(kTileRows, block_.row_count - first);
      with_run([&](auto run) {
        with_count<kTileRows>(count, [&](auto rows) {
          add_tile<run.kValue, rows.kValue>(weights_, next_codes_, pieces, ahead, sums + first);
        });
      });
      next_codes_ += count * pieces * kVectorBytes;
      ahead.next += pieces * ahead.lines * kLineBytes;
      if (ahead.next >= later + later_bytes) ahead.lines = 0;
      for (int row = first; row < first + count && !four_bit_; ++row) add_spills(sums[row]);
    }
  }

  // Runs add_chunk()'s inner loop at its fastest, for the roofline, and returns the multiply-adds that it
  // did.
  static std::int64_t spin(int rounds) {
    constexpr int kPieces = kChunkBytes / (kLanes * kPairBytes);
    Ints operands[kPieces * kLanes * kStripVectors]{};
    Sums sums[kTileRows]{};
    const auto* bytes = reinterpret_cast<const std::byte*>(operands);
    std::int64_t words = 0;
    for (; words < rounds; words += kPieces * kLanes) {
      add_tile<kLongestRun, kTileRows>(bytes, bytes, kPieces, {}, sums);
      asm volatile("" : "+m"(sums));
    }
    return words * kTileRows * kPairBytes;
  }

 private:
  using Shorts = typename Pairs::Shorts;
  using Bytes = std::int8_t __attribute__((vector_size(kVectorBytes)));
  using UnsignedBytes = std::uint8_t __attribute__((vector_size(kVectorBytes)));

  static constexpr int kTileRows = Pairs::kTileRows;
  static constexpr int kLongestRun = 8;
  static_assert(kLongestRun * 2 * 15 * 128 <= INT16_MAX, "a run of 4-bit weights must need no spills");

  // Ahead names the weights to prefetch, and how many cache lines to fetch for each piece.
  struct Ahead {
    const std::byte* next;
    int lines;
  };

  // Each row of a chunk has a list of spills. The first entry holds only the number of the others.
  struct Spill {
    std::uint32_t place;  // the byte offset of the word's weights
    std::uint32_t codes;
  };

  static int pieces_in(int inputs) { return (inputs + kVectorBytes - 1) / kVectorBytes; }
  const std::byte* codes_of(int row) const { return block_.rows[row] + sizeof(Int8RowHeader); }

  // These give, for each 16-bit sum, the total of its positive codes and the total of its negative ones.
  static Shorts positives(Bytes codes) { return total_of(Ints(codes & (codes > 0))); }
  static Shorts negatives(Bytes codes) { return total_of(Ints(-UnsignedBytes(codes & (codes < 0)))); }
  static Shorts total_of(Ints magnitudes) { return Pairs::multiply(magnitudes, 0x01010101 + Ints{}); }

  // Returns the longest run that few words would be spilled from, or 0. The limits were measured on Zen 3.
  int choose_run() const {
    constexpr int kSampledInputs = 512;
    constexpr int kGoodLoad = 54;  // the mean total of one sign in a sum, of the 128 that it may have
    constexpr int kMaxLoad = 64;
    const int inputs = min(kSampledInputs, block_.depth) / kVectorBytes * kVectorBytes;
    Ints positive{};
    Ints negative{};
    for (int row = 0; row < block_.row_count; ++row) {
      for (int input = 0; input < inputs; input += kVectorBytes) {
        positive += Pairs::widen(positives(load<Bytes>(codes_of(row) + input)));
        negative += Pairs::widen(negatives(load<Bytes>(codes_of(row) + input)));
      }
    }
    const int total = -min(-sum_lanes<std::int32_t>(positive), -sum_lanes<std::int32_t>(negative));
    const int pairs = block_.row_count * inputs / 2;
    for (int run = kLongestRun; run > 2; run /= 2) {
      if (run * total <= kGoodLoad * pairs) return run;
    }
    return 2 * total <= kMaxLoad * pairs ? 2 : 0;
  }

  template <typename Body>
  void with_run(Body body) const {
    if (run_ == 2) return body(Count<2>{});
    if (run_ == 4) return body(Count<4>{});
    body(Count<kLongestRun>{});
  }

  template <int Run>
  [[gnu::noinline]] void pack_row(const std::byte* codes, int inputs, std::byte* to, int stride) {
    Spill* const list = next_spill_;
    Spill* end = list + 1;
    for (int input = 0; input < inputs; input += kVectorBytes, to += stride) {
      Bytes piece{};
      if (input + kVectorBytes <= inputs) {
        piece = load<Bytes>(codes + input);
      } else {
        __builtin_memcpy(&piece, codes + input, inputs - input);
      }
      store(piece, to);
      if (!four_bit_) end = spill<Run>(piece, input / kWordBytes * kPairBytes, to, end);
    }
    list->place = static_cast<std::uint32_t>(end - list - 1);
    if (!four_bit_) next_spill_ = end;
  }

  // Moves words of a packed piece to the end of a list. It does not branch on them, but for the rare word
  // that is too large even alone, and goes in two parts with one code in each sum.
  template <int Run>
  [[gnu::always_inline]] static Spill* spill(Bytes piece, std::uint32_t place, std::byte* packed,
                                             Spill* end) {
    // A load is four totals of 16 bits.
    const auto too_much = [](std::uint64_t load) {
      return ((load + 0x7F7F7F7F7F7F7F7F) & 0x8000800080008000) != 0;
    };
    const auto in_runs = Pairs::template sum_runs<Run>;
    if (!Pairs::any((in_runs(positives(piece)) > 128) | (in_runs(negatives(piece)) > 128))) return end;

    std::uint32_t totals[2][kLanes];
    store(positives(piece), totals[0]);
    store(negatives(piece), totals[1]);
    asm("" : "+m"(totals));  // reading them back is cheaper than extracting lanes
    std::uint64_t run_load = 0;
#pragma GCC unroll 16
    for (int word = 0; word < kLanes; ++word, place += kPairBytes, packed += kWordBytes) {
      if (word % Run == 0) run_load = 0;
      const std::uint64_t word_load = totals[0][word] | std::uint64_t{totals[1][word]} << 32;
      const std::uint64_t spilled = too_much(run_load + word_load);
      const auto codes = load<std::uint32_t>(packed);
      run_load += word_load & (spilled - 1);
      store(static_cast<std::uint32_t>(codes & (spilled - 1)), packed);
      *end = {place, codes};
      if (too_much(word_load)) [[unlikely]] {
        *end++ = {place, codes & 0x00FF00FF};
        *end = {place, codes & 0xFF00FF00};
      }
      end += spilled;
    }
    return end;
  }

  // Copies the weights into the first-level cache, where every tile then finds them. Words past the last meet
  // only zeros.
  [[gnu::flatten]] void make_unsigned(const std::byte* pairs, int inputs) const {
    std::byte* to = weights_;
    const auto for_each_pair = [&](int word_inputs, auto... converters) {
#pragma GCC unroll 4
      for (int input = 0; input < inputs; input += word_inputs, pairs += kPairBytes) {
        const Unsigneds words[]{load<Unsigneds>(pairs), load<Unsigneds>(pairs + kVectorBytes)};
        const auto put = [&](auto convert) {
          store(convert(words[0]), to);
          store(convert(words[1]), to + kVectorBytes);
          to += kPairBytes;
        };
        (put(converters), ...);
      }
    };
    if (four_bit_) {
      for_each_pair(
          8, [](Unsigneds both) { return both & 0x0F0F0F0F; },
          [](Unsigneds both) { return both >> 4 & 0x0F0F0F0F; });
    } else {
      for_each_pair(4, [](Unsigneds codes) { return codes ^ 0x80808080; });
    }
  }

  // Sixteen registers hold only one kind of sum: the 32-bit ones if runs are short, or else the 16-bit ones.
  template <int Run, int Rows>
  [[gnu::noinline]] static void add_tile(const std::byte* weights, const std::byte* codes, int pieces,
                                         Ahead ahead, Sums* sums) {
    constexpr bool kShortRuns = Run == 2;
    constexpr bool kHoldsSums = kShortRuns || Pairs::kRegisters > 16;
    constexpr int kWordsAtOnce = kShortRuns ? Run : 1;
    Sums held[Rows];
    clear(held);
    for (int piece = 0; piece < pieces; ++piece, codes += Rows * kVectorBytes) {
      for (int line = 0; line < ahead.lines; ++line, ahead.next += kLineBytes)
        __builtin_prefetch(ahead.next, 0, 2);
      Shorts runs[Rows][kStripVectors];
#pragma GCC unroll 16
      for (int first = 0; first < kLanes; first += kWordsAtOnce) {
        Ints pairs[kWordsAtOnce * kStripVectors];
#pragma GCC unroll 4
        for (Ints& vector : pairs) {
          vector = load<Ints>(weights);
          weights += kVectorBytes;
        }
#pragma GCC unroll 16
        for (int step = 0; step < Rows * kWordsAtOnce; ++step) {
          const int row = step / kWordsAtOnce;
          const int word = first + step % kWordsAtOnce;
          const Ints x = splat_word(codes + row * kVectorBytes + word * kWordBytes);
#pragma GCC unroll 2
          for (int v = 0; v < kStripVectors; ++v) {
            const Shorts products = Pairs::multiply(pairs[(word - first) * kStripVectors + v], x);
            runs[row][v] = word % Run == 0 ? products : Pairs::add(runs[row][v], products);
            if (word % Run != Run - 1) continue;
            if constexpr (kHoldsSums) {
              held[row][v] = Pairs::add(held[row][v], Pairs::widen(runs[row][v]));
            } else {
              store(sums[row][v] + Pairs::widen(runs[row][v]), &sums[row][v]);
            }
          }
        }
      }
    }
    if constexpr (kHoldsSums) {
#pragma GCC unroll 16
      for (int i = 0; i < Rows * kStripVectors; ++i) sums[i / 2][i % 2] += held[i / 2][i % 2];
    }
  }

  void add_spills(Sums& sums) {
    const Spill* entry = next_spill_ + 1;
    next_spill_ += 1 + next_spill_->place;
    Ints first = sums[0];
    Ints second = sums[1];
    for (; entry != next_spill_; ++entry) {
      const Ints x = splat_word(&entry->codes);
      first += Pairs::widen(Pairs::multiply(load<Ints>(weights_ + entry->place), x));
      second += Pairs::widen(Pairs::multiply(load<Ints>(weights_ + entry->place + kVectorBytes), x));
    }
    sums[0] = first;
    sums[1] = second;
  }

  const MatmulBlock& block_;
  const bool four_bit_;
  const int chunk_inputs_;
  std::byte* const weights_;  // one chunk's weights, a byte each
  std::byte* const codes_;
  const std::size_t code_bytes_;
  Spill* const spills_;  // has the room of the codes and of one more list
  int run_ = 0;          // in words
  std::byte* next_codes_ = nullptr;
  Spill* next_spill_ = nullptr;
};

// Returns 0 if the instruction set has no PairProducts.
template <typename Pairs>
std::int64_t spin_int16(int rounds) {
  if constexpr (Defined<Pairs>) return Int16Accumulator<Pairs>::spin(rounds);
  return 0;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
