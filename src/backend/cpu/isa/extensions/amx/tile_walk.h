#pragma once

#include "backend/cpu/isa/extensions/amx/tiles.h"
#include "backend/cpu/kernels/strips.h"

// TileWalk is the matmul on AMX tiles. Rows are first copied into panels, each [step][part][row][the step's
// inputs]. Weights that tiles cannot take as they are get unpacked a step at a time, while the tiles work. A
// kernel has:
//   kIntegers                  whether the tiles hold int8 rather than bf16
//   kRowParts, kStepInputs, kWeightBits
//   stage(row, step, to, part_bytes)
//   unpack(packed, to, scale)  spreads one vector over the next pairs; it is absent if not needed
//   add(block, row, group, sums, totals)
//   kScalesUnpacked            unpack() applies the scales, and add() must not
namespace moesaic::cpu::MOESAIC_ISA {

// Fetches equal runs of lines side by side, a little at each step.
class PacedFetch {
 public:
  PacedFetch(const std::byte* start, int runs, std::size_t gap, std::size_t step_bytes)
      : next_(start), due_(start), span_(runs * gap), gap_(gap), step_bytes_(step_bytes) {}

  [[gnu::always_inline]] void step() {
    for (due_ += step_bytes_; next_ < due_; next_ += kLineBytes) {
      for (std::size_t run = 0; run < span_; run += gap_) __builtin_prefetch(next_ + run, 0, 2);
    }
  }

 private:
  const std::byte* next_;
  const std::byte* due_;
  const std::size_t span_, gap_, step_bytes_;
};

template <typename Kernel>
class TileWalk {
 public:
  explicit TileWalk(const MatmulBlock& block)
      : block_(block),
        summed_(as_summed(block)),
        steps_(block.depth / Kernel::kStepInputs),
        panels_((block.row_count + kPanelRows - 1) / kPanelRows),
        part_bytes_(std::size_t{kVectorBytes} * min(kPanelRows, block.row_count)),
        panel_bytes_(part_bytes_ * Kernel::kRowParts * steps_),
        ring_(block.panels + panels_ * panel_bytes_),
        ring_end_(ring_ + (kUnpackedAhead + (panels_ == 1 ? 1 : steps_)) * kColumnStepBytes),
        tiles_(block.row_count) {}

  void multiply() {
    if (!block_.same_rows) stage_rows();
    if constexpr (kUnpacks) {
      for (int step = 0; step < kUnpackedAhead; ++step) unpack_step();
    }
    const std::byte* columns = kUnpacks ? ring_ : block_.strips;
    for (int strip = 0; strip < block_.strip_count; ++strip) {
      const std::byte* const start = columns;
      for (int first = 0; first < block_.row_count; first += kPanelRows) {
        columns = block_.row_count - first > kTileRows ? multiply_panel<true>(strip, first, start)
                                                       : multiply_panel<false>(strip, first, start);
      }
    }
  }

 private:
  static constexpr bool kUnpacks = requires { Kernel::unpack; };
  static constexpr std::size_t kPackedStepBytes =
      Kernel::kStepInputs * Kernel::kWeightBits / 8 * kStripVectors * kLanes;
  // Unpacking runs this many steps ahead, because a tile cannot load what has only just been stored.
  static constexpr int kUnpackedAhead = 2;

  // Unpacking records how far the weights have been unpacked.
  struct Unpacking {
    const std::byte* weights;
    std::byte* to;
    int strip = 0;
    std::size_t input = 0;
    Group<kStripVectors> group{.index = -1};
  };

  static MatmulBlock as_summed(MatmulBlock block) {
    if (Kernel::kScalesUnpacked) block.format = {block.format.encoding};
    return block;
  }

  void stage_rows() const {
    for (int row = 0; row < block_.row_count; ++row) {
      std::byte* to =
          block_.panels + row / kPanelRows * panel_bytes_ + row % kPanelRows * std::size_t{kVectorBytes};
      const std::byte* const from = block_.rows[row];
      for (int step = 0, steps = steps_; step < steps; ++step, to += Kernel::kRowParts * part_bytes_)
        Kernel::stage(from, step, to, part_bytes_);
    }
  }

  [[gnu::noinline]] void unpack_step() {
    Unpacking& at = unpacking_;
    if (at.strip == block_.strip_count) return;
    if (Kernel::kScalesUnpacked && at.input == at.group.end)
      at.group = Groups<1>(block_, at.strip, 0)[at.group.index + 1];
    const Floats scales[]{at.group.scales[0], at.group.scales[1]};
    const std::byte* const from = at.weights;
    const std::size_t ahead = panels_ == 1 ? block_.prefetch.ahead : 0;  // several have fetched the strip
    std::byte* const to = at.to;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kPackedStepBytes / kVectorBytes; ++i) {
      __builtin_prefetch(from + i * kVectorBytes + ahead, 0, 2);
      const std::size_t pair = i / kStripVectors * (kColumnStepBytes / kPackedStepBytes);
      Kernel::unpack(load<Ints>(from + i * kVectorBytes),
                     to + pair * kPairBytes + i % kStripVectors * kVectorBytes, scales[i % kStripVectors]);
    }
    at.weights += kPackedStepBytes;
    at.to = at.to + kColumnStepBytes == ring_end_ ? ring_ : at.to + kColumnStepBytes;
    at.input += Kernel::kStepInputs;
    if (at.input == static_cast<std::size_t>(block_.depth)) at = {at.weights, at.to, at.strip + 1};
  }

  // A lone panel streams the weights, unless unpacking does. Several reuse them from the cache, and each
  // fetches its part of the next strip: in several streams, since then the processor runs ahead of each, and
  // waits less.
  PacedFetch weights_to_fetch(std::size_t strip, int panel) const {
    const std::size_t bytes = steps_ * kPackedStepBytes;
    const std::byte* const weights = block_.strips + strip * bytes;
    if (panels_ == 1) return {weights + block_.prefetch.ahead, 1, bytes, kUnpacks ? 0 : kPackedStepBytes};
    const std::size_t gap = bytes / kMaxStreams;
    return {weights + bytes + gap * panel / panels_, kMaxStreams, gap,
            (kPackedStepBytes / kMaxStreams + panels_ - 1) / panels_};
  }

  // Returns where the next strip's columns start.
  template <bool Tall>
  const std::byte* multiply_panel(int strip, int first, const std::byte* columns) {
    using Sums = TileSums<Tall, Kernel::kIntegers>;
    const int count = min(kPanelRows, block_.row_count - first);
    Operand rows{block_.panels + first / kPanelRows * panel_bytes_, panels_ * panel_bytes_ > kMaxKeptBytes};
    const bool columns_streamed = panels_ == 1 ? !kUnpacks : steps_ * kColumnStepBytes > kMaxKeptBytes;
    PacedFetch weights = weights_to_fetch(strip, first / kPanelRows);
    // A store that misses the cache holds up the tiles' next loads.
    const std::size_t output_bytes = (block_.gating != Gating::None ? kLanes : kStripVectors * kLanes) *
                                     (block_.output_type == FloatType::F32 ? 4 : 2);
    const std::byte* const outputs = block_.output + first * block_.output_stride + strip * output_bytes;
    const int outputs_per_step = (count + steps_ - 1) / steps_;
    int fetched_outputs = 0;

    Floats totals[kPanelRows][kStripVectors];
    const Groups<1> groups(summed_, strip, 0);
    for (int index = 0; index < groups.count(); ++index) {
      const Group<kStripVectors> group = groups[index];
      Sums::clear();
      for (std::size_t input = group.begin; input < group.end; input += Kernel::kStepInputs) {
        Sums::template add<Kernel::kRowParts, 1>(rows, part_bytes_, {columns, columns_streamed});
        weights.step();
        for (const int end = min(count, fetched_outputs + outputs_per_step); fetched_outputs < end;
             ++fetched_outputs) {
          __builtin_prefetch(outputs + fetched_outputs * block_.output_stride, 1);
          __builtin_prefetch(outputs + fetched_outputs * block_.output_stride + output_bytes - 1, 1);
        }
        rows.data += Kernel::kRowParts * part_bytes_;
        columns += kColumnStepBytes;
        if constexpr (kUnpacks) {
          if (columns == ring_end_) columns = ring_;
          if (first == 0) unpack_step();
        }
      }
      Ints sums[kPanelRows][kStripVectors];
      Sums::store(sums, kPairBytes);
      for (int row = 0; row < count; ++row) {
        if (index == 0) totals[row][0] = totals[row][1] = Floats{};
        Kernel::add(block_, block_.rows[first + row], group, sums[row], totals[row]);
      }
    }
    finish(block_, strip, first, count, totals[0], kStripVectors, 1);
    return columns;
  }

  const MatmulBlock& block_;
  const MatmulBlock summed_;  // with only the scales that go on the sums
  const int steps_;
  const int panels_;
  const std::size_t part_bytes_;  // one part of a panel's step
  const std::size_t panel_bytes_;
  // The ring holds unpacked steps: a few for a lone panel, and otherwise a whole strip's.
  std::byte* const ring_;
  const std::byte* const ring_end_;
  const TilesInUse tiles_;
  Unpacking unpacking_{block_.strips, ring_};
};

// Returns false, having done nothing, unless the weight's width and groups are whole steps.
template <typename Kernel>
bool multiply_in_tiles(const MatmulBlock& block) {
  if (block.depth % Kernel::kStepInputs != 0 || block.format.group % Kernel::kStepInputs != 0) return false;
  TileWalk<Kernel>(block).multiply();
  return true;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
