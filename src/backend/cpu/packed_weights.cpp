#include "backend/cpu/packed_weights.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace moesaic::cpu {
namespace {

// Small enough for a piece to stay in the cache between being read and being packed.
constexpr std::size_t kLoadPieceBytes = std::size_t{256} << 10;

}  // namespace

StripMatrix::StripMatrix(Weight weight, Weight up, const KernelSet& kernels, WeightLayout layout,
                         Arena& arena)
    : kernels_(kernels), gated_(up != nullptr) {
  sources_[1] = gated_ ? std::move(up) : weight;
  sources_[0] = std::move(weight);
  const std::size_t element = element_bytes(info().encoding);
  const std::size_t strip_lanes = static_cast<std::size_t>(kStripVectors) * kernels.lanes;
  layout_ = {
      .strip_rows = strip_lanes, .tile_columns = kWordBytes / element, .interleave = kWordBytes / element};
  strip_count_ = ceil_div(info().rows, strip_outputs());
  strip_bytes_ = layout_.size(strip_lanes, info().columns) * element;

  if (has_row_scales(info().encoding)) {
    scales_ = reinterpret_cast<float*>(arena.allocate(strip_count_ * strip_lanes * sizeof(float)));
  }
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

const std::byte* StripMatrix::strip(int index, std::byte* scratch) const {
  if (tiled()) return tiles_ + index * strip_bytes_;
  const std::size_t row_bytes = info().row_bytes();
  for (int vector = 0; vector < kStripVectors; ++vector) {
    const RowRange rows = rows_of(index, vector);
    kernels_.pack(plain_[vector] + rows.first * row_bytes, rows.count, row_bytes,
                  scratch + vector * kernels_.lanes * kWordBytes);
  }
  return scratch;
}

const float* StripMatrix::scales(int strip) const {
  return scales_ != nullptr ? scales_ + strip * layout_.strip_rows : nullptr;
}

void StripMatrix::copy_row(int row, std::byte* to) const {
  unpack_row(tiled() ? layout_ : TileLayout{}, element_bytes(info().encoding), row, info().columns,
             tiled() ? tiles_ : plain_[0], to);
}

void StripMatrix::load(int first_strip, int count, std::vector<std::byte>& buffer) {
  const std::size_t row_bytes = info().row_bytes();
  const int first_row = first_strip * strip_outputs();
  const int row_count = std::min(count * strip_outputs(), info().rows - first_row);
  std::vector<float> row_scales(row_count);
  if (tiled()) buffer.resize(std::max(buffer.size(), row_count * row_bytes));

  for (int vector = 0; vector < kStripVectors; ++vector) {
    if (vector == 0 || gated_) {
      std::byte* copy = copies_[vector] != nullptr ? copies_[vector] + first_row * row_bytes : nullptr;
      sources_[vector]->read(first_row, row_count, tiled() ? buffer.data() : copy, row_scales.data());
    }
    for (int strip = first_strip; strip < first_strip + count; ++strip) {
      const RowRange rows = rows_of(strip, vector);
      const int lane = vector * kernels_.lanes;
      if (scales_ != nullptr) {
        std::copy_n(row_scales.begin() + (rows.first - first_row), rows.count,
                    scales_ + strip * layout_.strip_rows + lane);
      }
      if (tiled()) {
        kernels_.pack(buffer.data() + (rows.first - first_row) * row_bytes, rows.count, row_bytes,
                      tiles_ + strip * strip_bytes_ + lane * kWordBytes);
      }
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

  std::vector<std::vector<std::byte>> buffers(threads.size());
  threads.for_each(runs.size(), [&](std::size_t index, int thread) {
    const Run& run = runs[index];
    const int end = std::min(run.matrix->strip_count(), run.first_strip + kPiecesPerRun * run.piece_strips);
    for (int strip = run.first_strip; strip < end; strip += run.piece_strips) {
      run.matrix->load(strip, std::min(run.piece_strips, end - strip), buffers[thread]);
    }
  });
}

}  // namespace moesaic::cpu
