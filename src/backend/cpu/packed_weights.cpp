#include "backend/cpu/packed_weights.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "core/progress.h"

namespace moesaic::cpu {
namespace {

// A piece is small enough to stay in the cache between being read and being packed.
constexpr std::size_t kLoadPieceBytes = std::size_t{256} << 10;

}  // namespace

StripMatrix::StripMatrix(Weight weight, Weight up, const KernelSet& kernels, WeightLayout layout,
                         Arena& arena)
    : kernels_(kernels), gated_(up != nullptr) {
  sources_[1] = gated_ ? std::move(up) : weight;
  sources_[0] = std::move(weight);
  const WeightFormat& format = info().format;
  const std::size_t strip_lanes = static_cast<std::size_t>(kStripVectors) * kernels.lanes;
  const std::size_t word_inputs = kWordBytes * 8 / bits_of(format.encoding);
  layout_ = {.strip_rows = strip_lanes, .tile_columns = word_inputs, .interleave = word_inputs};
  strip_count_ = ceil_div(info().rows, strip_outputs());
  strip_bytes_ = bytes_of(format.encoding, layout_.size(strip_lanes, info().columns));

  const auto reserve = [&](ScaleType type, std::size_t per_row) -> LaneValues {
    const std::size_t bytes = per_row * strip_lanes * size_of(type);
    return {type, bytes, bytes > 0 ? arena.allocate(strip_count_ * bytes) : nullptr};
  };
  scales_ = reserve(format.scales, info().groups());
  zeros_ = reserve(format.zeros, info().groups());
  bias_ = reserve(info().has_bias || sources_[1]->info().has_bias ? ScaleType::F32 : ScaleType::None, 1);
  if (layout == WeightLayout::Tiled) {
    tiles_ = arena.allocate(strip_count_ * strip_bytes_);
    return;
  }
  for (int vector = 0; vector < kStripVectors; ++vector) {
    plain_[vector] = sources_[vector]->in_place();
    if (plain_[vector] != nullptr) continue;
    copies_[vector] = vector == 0 || gated_ ? arena.allocate(info().rows * info().row_bytes()) : copies_[0];
    plain_[vector] = copies_[vector];
  }
}

StripMatrix::RowRange StripMatrix::rows_of(int strip, int vector) const {
  const int first = std::min(info().rows, strip * strip_outputs() + (gated_ ? 0 : vector * kernels_.lanes));
  return {first, std::min(kernels_.lanes, info().rows - first)};
}

void StripMatrix::pack(const std::byte* rows, int row_count, int vector, std::byte* strip) const {
  kernels_.pack(rows, row_count, info().row_bytes(), bits_of(info().format.encoding) == 4,
                strip + vector * kernels_.lanes * kWordBytes);
}

const std::byte* StripMatrix::strip(int index, std::byte* scratch) const {
  if (tiled()) return tiles_ + index * strip_bytes_;
  for (int vector = 0; vector < kStripVectors; ++vector) {
    const RowRange rows = rows_of(index, vector);
    pack(plain_[vector] + rows.first * info().row_bytes(), rows.count, vector, scratch);
  }
  return scratch;
}

void StripMatrix::copy_row(int row, std::byte* to) const {
  if (tiled()) return unpack_row(layout_, info().format.encoding, row, info().columns, tiles_, to);
  std::memcpy(to, plain_[0] + row * info().row_bytes(), info().row_bytes());
}

void StripMatrix::load(int first_strip, int count, WeightBlock& block) {
  const std::size_t row_bytes = info().row_bytes();
  const int first_row = first_strip * strip_outputs();
  const int row_count = std::min(count * strip_outputs(), info().rows - first_row);

  for (int vector = 0; vector < kStripVectors; ++vector) {
    if (vector == 0 || gated_) {
      WeightRows to = block.resize(sources_[vector]->info(), row_count);
      if (!tiled())
        to.elements = copies_[vector] != nullptr ? copies_[vector] + first_row * row_bytes : nullptr;
      sources_[vector]->read(first_row, row_count, to);
      WeightLoading::advance(info().bytes() / info().rows * row_count);
    }
    for (int strip = first_strip; strip < first_strip + count; ++strip) {
      const RowRange rows = rows_of(strip, vector);
      const std::size_t first = rows.first - first_row;
      if (tiled())
        pack(block.elements.data() + first * row_bytes, rows.count, vector, tiles_ + strip * strip_bytes_);

      const auto transpose = [&](const std::vector<float>& from, const LaneValues& to) {
        const std::size_t per_row = from.size() / row_count;
        const std::size_t size = size_of(to.type);
        for (int row = 0; row < rows.count; ++row) {
          for (std::size_t number = 0; number < per_row; ++number) {
            const std::size_t lane = number * layout_.strip_rows + vector * kernels_.lanes + row;
            store_scale(to.type, from[(first + row) * per_row + number], to.at(strip) + lane * size);
          }
        }
      };
      transpose(block.scales, scales_);
      transpose(block.zeros, zeros_);
      transpose(block.bias, bias_);
    }
  }

  if (!tiled() || info().format.encoding != Encoding::Int8) return;
  for (int strip = first_strip; strip < first_strip + count; ++strip) {
    const int bound = kernels_.weight_bound(tiles_ + strip * strip_bytes_, strip_bytes_);
    for (int known = weight_bound(); known < bound && !weight_bound_.compare_exchange_weak(known, bound);) {
    }
  }
}

const StripMatrix& PackedWeights::add(const Weight& weight, const Weight& up) {
  return add(weight, up, layout_);
}

const StripMatrix& PackedWeights::add_table(const Weight& table) {
  return add(table, nullptr, WeightLayout::Plain);
}

const StripMatrix& PackedWeights::add(const Weight& weight, const Weight& up, WeightLayout layout) {
  const auto [entry, added] = matrices_.try_emplace({weight, up}, weight, up, kernels_, layout, arena_);
  if (added) in_order_.push_back(&entry->second);
  return entry->second;
}

std::vector<const StripMatrix*> PackedWeights::tiled_matrices() const {
  std::vector<const StripMatrix*> tiled;
  std::ranges::copy_if(in_order_, std::back_inserter(tiled), &StripMatrix::tiled);
  return tiled;
}

void PackedWeights::load(ThreadPool& threads) {
  // A thread takes a run of neighbouring pieces, so that two seldom fault on the same huge page.
  constexpr int kPiecesPerRun = 32;
  struct Run {
    StripMatrix* matrix;
    int first_strip;
    int piece_strips;
  };
  std::vector<Run> runs;
  for (StripMatrix* matrix : in_order_) {
    const int piece_strips = std::max(1, static_cast<int>(kLoadPieceBytes / matrix->strip_bytes()));
    for (int strip = 0; strip < matrix->strip_count(); strip += kPiecesPerRun * piece_strips) {
      runs.push_back({matrix, strip, piece_strips});
    }
  }

  std::vector<WeightBlock> blocks(threads.size());
  threads.for_each(runs.size(), [&](std::size_t index, int thread) {
    const Run& run = runs[index];
    const int end = std::min(run.matrix->strip_count(), run.first_strip + kPiecesPerRun * run.piece_strips);
    for (int strip = run.first_strip; strip < end; strip += run.piece_strips) {
      run.matrix->load(strip, std::min(run.piece_strips, end - strip), blocks[thread]);
    }
  });
}

}  // namespace moesaic::cpu
