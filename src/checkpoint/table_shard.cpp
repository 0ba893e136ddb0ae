#include "checkpoint/table_shard.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/stored_grid.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

// A page fault would read far ahead, and this reads only the pages of these bytes. Advice changes no result,
// so its failure is ignored.
void start_reading(std::span<const std::byte> bytes) {
  static const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(bytes.data()) % page_bytes;
  madvise(const_cast<std::byte*>(bytes.data() - into_page), into_page + bytes.size(), MADV_WILLNEED);
}

Encoding table_encoding(const Tensor& codes) {
  codes.expect_dtype({"BF16", "F16", "F32", "F8_E4M3", "I8"});
  if (codes.dtype == "F8_E4M3") return Encoding::E4M3;
  return codes.dtype == "I8" ? Encoding::Int8 : float_encoding(codes.float_type());
}

std::shared_ptr<const std::byte> map_values(const Tensor& tensor) {
  return {tensor.file, tensor.has_values() ? tensor.file->data() + tensor.offset : nullptr};
}

}  // namespace

TableShard::TableShard(const Tensor& codes, const Shape& shape, const Tensor* scales)
    : info_{codes.name, {table_encoding(codes)}, static_cast<int>(shape[0]), static_cast<int>(shape[1])} {
  codes.expect_shape(shape);
  codes_ = map_values(codes);
  if (scales == nullptr) return;
  if (scales->size() == 1 && scale_numbers(*scales) == Numbers::Float) {
    table_scale_ = read_scalar(*scales, Numbers::Float);
    return;
  }
  const Shape& grid = scales->shape;
  if (grid.size() != 2 || grid[0] != shape[0] || grid[1] == 0 || shape[1] % grid[1] != 0) {
    scales->reject(fmt::format("has shape {}, but should hold one value, or {} rows whose length divides {}",
                               to_string(grid), shape[0], shape[1]));
  }
  info_.format.scales = ScaleType::E8M0;
  if (scale_numbers(*scales) == Numbers::Float) {
    info_.format.scales = scale_type(scales->float_type());
    scale_encoding_ = float_encoding(scales->float_type());
  }
  info_.format.group = static_cast<int>(shape[1] / grid[1]);
  row_scales_ = map_values(*scales);
}

std::span<const std::byte> TableShard::codes_of(std::int64_t row) const {
  return {codes_.get() + row * info_.row_bytes(), info_.row_bytes()};
}

std::span<const std::byte> TableShard::scales_of(std::int64_t row) const {
  const std::size_t bytes = info_.groups() * size_of(info_.format.scales);
  return {row_scales_.get() + row * bytes, bytes};
}

void TableShard::prefetch(std::int64_t row) const {
  start_reading(codes_of(row));
  if (row_scales_) start_reading(scales_of(row));
}

void TableShard::read(std::int64_t row, float* values) const {
  decode_elements(info_.format.encoding, codes_of(row).data(), info_.columns, values);
  const int width = row_scales_ ? info_.format.group : info_.columns;
  for (int first = 0; first < info_.columns; first += width) {
    float scale = table_scale_;
    if (row_scales_) {
      const std::byte* stored = &scales_of(row)[first / width * size_of(info_.format.scales)];
      if (info_.format.scales == ScaleType::E8M0) {
        scale = decode_e8m0(std::to_integer<std::uint8_t>(*stored));
      } else {
        decode_elements(scale_encoding_, stored, 1, &scale);
      }
    }
    for (float& value : std::span(values + first, width)) value *= scale;
  }
}

}  // namespace moesaic
