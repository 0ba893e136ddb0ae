#include "program/weights/weight_views.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <numeric>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/memory/allocation.h"

namespace moesaic {
namespace {

constexpr float kLargestF16 = 65504;

class SelectedRows final : public WeightSource {
 public:
  SelectedRows(WeightInfo description, Weight whole, std::function<int(int)> source_row)
      : WeightSource(std::move(description)), whole_(std::move(whole)), source_row_(std::move(source_row)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    if (row_count == 0) return;
    std::vector<int> wanted(row_count);
    for (int row = 0; row < row_count; ++row) wanted[row] = source_row_(first_row + row);
    const auto range = std::ranges::minmax(wanted);
    const int covered = range.max - range.min + 1;
    WeightBlock block;
    block.read(*whole_, range.min, covered);
    const auto pick = [&](const auto& from, auto* place) {
      const std::size_t per_row = from.size() / covered;
      for (const int row : wanted)
        place = std::copy_n(from.data() + (row - range.min) * per_row, per_row, place);
    };
    pick(block.elements, to.elements);
    pick(block.scales, to.scales);
    pick(block.zeros, to.zeros);
    pick(block.bias, to.bias);
  }

 private:
  Weight whole_;
  std::function<int(int)> source_row_;
};

class ConcatenatedRows final : public WeightSource {
 public:
  ConcatenatedRows(WeightInfo description, std::vector<Weight> parts)
      : WeightSource(std::move(description)), parts_(std::move(parts)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    for (int start = 0; const Weight& part : parts_) {
      const int first = std::max(first_row, start);
      const int end = std::min(first_row + row_count, start + part->info().rows);
      const auto skip = [&](auto* place, std::size_t per_row) {
        return place == nullptr ? nullptr : place + (first - first_row) * per_row;
      };
      if (first < end) {
        part->read(first - start, end - first,
                   {skip(to.elements, info().row_bytes()), skip(to.scales, info().groups()),
                    skip(to.zeros, info().groups()), skip(to.bias, 1)});
      }
      start += part->info().rows;
    }
  }

 private:
  std::vector<Weight> parts_;
};

class HeldInMemory final : public WeightSource {
 public:
  explicit HeldInMemory(Weight floats)
      : WeightSource(floats->info()),
        floats_(std::move(floats)),
        chunk_rows_(static_cast<int>(ceil_div(kChunkBytes, info().row_bytes()))),
        chunks_(ceil_div(info().rows, chunk_rows_)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    if (to.elements != nullptr) return floats_->read(first_row, row_count, to);
    if (row_count == 0) return;
    for (int chunk = first_row / chunk_rows_; chunk <= (first_row + row_count - 1) / chunk_rows_; ++chunk)
      fill(chunk);
  }

  const std::byte* in_place() const override { return memory(); }

 private:
  static constexpr std::size_t kChunkBytes = std::size_t{1} << 20;

  struct Chunk {
    std::mutex mutex;
    bool filled = false;
  };

  std::byte* memory() const {
    const std::lock_guard lock(mutex_);
    if (memory_.data() == nullptr) memory_ = MappedBuffer(info().rows * info().row_bytes());
    return memory_.data();
  }

  void fill(int index) const {
    Chunk& chunk = chunks_[index];
    const std::lock_guard lock(chunk.mutex);
    if (chunk.filled) return;
    const int first_row = index * chunk_rows_;
    floats_->read(first_row, std::min(chunk_rows_, info().rows - first_row),
                  {.elements = memory() + first_row * info().row_bytes()});
    chunk.filled = true;
  }

  const Weight floats_;
  const int chunk_rows_;
  mutable std::vector<Chunk> chunks_;
  mutable std::mutex mutex_;  // guards the reservation of the memory
  mutable MappedBuffer memory_;
};

class Transposed final : public WeightSource {
 public:
  Transposed(WeightInfo description, Weight floats)
      : WeightSource(std::move(description)), floats_(std::move(floats)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    WeightBlock block;
    block.read(*floats_, 0, info().columns);
    if (info().format.encoding == Encoding::F32) {
      copy_columns<4>(block.elements.data(), first_row, row_count, to.elements);
    } else {
      copy_columns<2>(block.elements.data(), first_row, row_count, to.elements);
    }
  }

 private:
  template <std::size_t kElementBytes>
  void copy_columns(const std::byte* from, std::size_t first, std::size_t count, std::byte* to) const {
    const std::size_t height = info().columns;
    const std::size_t width = info().rows;
    for (std::size_t column = first; column < first + count; ++column) {
      for (std::size_t row = 0; row < height; ++row)
        to = std::copy_n(from + (row * width + column) * kElementBytes, kElementBytes, to);
    }
  }

  Weight floats_;
};

class ColumnSlice final : public WeightSource {
 public:
  ColumnSlice(WeightInfo description, Weight floats, int first)
      : WeightSource(std::move(description)), floats_(std::move(floats)), first_(first) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    WeightBlock block;
    std::byte* end = to.elements;
    for (int row = first_row; row < first_row + row_count; ++row) {
      block.read(*floats_, row, 1);
      end = std::copy_n(&block.elements[bytes_of(info().format.encoding, first_)], info().row_bytes(), end);
    }
  }

 private:
  Weight floats_;
  int first_;
};

void expect_plain_floats(const WeightInfo& weight, std::string_view action) {
  if (!float_type_of(weight.format.encoding) || weight.has_bias)
    fail("tensor {} cannot be {}: it is quantized or has a bias", weight.name, action);
}

[[noreturn]] void refuse_bias(const WeightInfo& weight) {
  fail("tensor {} comes with a bias, which is not supported for this layer", weight.name);
}

class Dequantized final : public WeightSource {
 public:
  Dequantized(WeightInfo description, Weight quantized)
      : WeightSource(std::move(description)), quantized_(std::move(quantized)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    const WeightInfo& stored = quantized_->info();
    WeightBlock block;
    block.read(*quantized_, first_row, row_count);
    std::vector<float> values(stored.columns);
    for (int row = 0; row < row_count; ++row) {
      block.dequantize(stored, row, values.data());
      if (stored.has_bias) check_bias(block.bias[row], values, block.scales[row * stored.groups()]);
      std::byte* elements = to.elements + row * info().row_bytes();
      for (int column = 0; column < stored.columns; ++column) {
        if (std::abs(values[column]) > kLargestF16)
          fail("tensor {} holds a weight too large for f16", stored.name);
        const int input = stored.input_order.empty() ? column : stored.input_order[column];
        store_float(FloatType::F16, values[column], elements + input * size_of(FloatType::F16));
      }
    }
  }

 private:
  // A stored bias is a whole number of steps, so it may be one step off.
  void check_bias(float bias, const std::vector<float>& weights, float scale) const {
    const ActivationFormat& inputs = quantized_->info().activations;
    const double raised = std::accumulate(weights.begin(), weights.end(), 0.0) * inputs.zero * inputs.scale;
    if (std::abs(bias + raised) > std::abs(scale * inputs.scale) + 1e-2 * std::abs(raised))
      refuse_bias(info());
  }

  Weight quantized_;
};

}  // namespace

Weight select_rows(Weight whole, std::vector<int> rows) {
  WeightInfo info = whole->info();
  for (const int row : rows) {
    if (row < 0 || row >= info.rows) fail("tensor {} has no row {}", info.name, row);
  }
  info.rows = static_cast<int>(rows.size());
  return std::make_shared<SelectedRows>(std::move(info), std::move(whole),
                                        [rows = std::move(rows)](int row) { return rows[row]; });
}

Weight concat_rows(std::vector<Weight> parts) {
  WeightInfo info = parts.front()->info();
  for (const Weight& part : std::span(parts).subspan(1)) info.rows += part->info().rows;
  return std::make_shared<ConcatenatedRows>(std::move(info), std::move(parts));
}

Weight deinterleave_rows(Weight whole, int run_rows) {
  WeightInfo info = whole->info();
  return std::make_shared<SelectedRows>(std::move(info), std::move(whole), [run_rows](int row) {
    const int within = row % run_rows;
    const int half = run_rows / 2;
    return row - within + within % half * 2 + within / half;
  });
}

Weight held_in_memory(Weight floats) {
  if (floats->info().has_bias) refuse_bias(floats->info());
  return std::make_shared<HeldInMemory>(std::move(floats));
}

Weight transpose(Weight floats) {
  WeightInfo info = floats->info();
  expect_plain_floats(info, "transposed");
  std::swap(info.rows, info.columns);
  return std::make_shared<Transposed>(std::move(info), std::move(floats));
}

Weight slice_columns(Weight floats, int first, int count) {
  WeightInfo info = floats->info();
  expect_plain_floats(info, "cut into columns");
  info.columns = count;
  return std::make_shared<ColumnSlice>(std::move(info), std::move(floats), first);
}

Weight dequantize(Weight weight) {
  const WeightInfo& stored = weight->info();
  const bool is_float = float_type_of(stored.format.encoding).has_value();
  if (stored.has_bias && (is_float || stored.activations.scaling != ActivationFormat::Scaling::Static))
    refuse_bias(stored);
  if (is_float) return weight;
  WeightInfo info{stored.name, {Encoding::F16}, stored.rows, stored.columns};
  return std::make_shared<Dequantized>(std::move(info), std::move(weight));
}

}  // namespace moesaic
