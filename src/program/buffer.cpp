#include "program/buffer.h"

#include <fmt/core.h>

#include <cstdint>

#include "core/arithmetic.h"

namespace moesaic {

RowFormat row_format(FloatType type) {
  switch (type) {
    case FloatType::Bf16: return RowFormat::Bf16;
    case FloatType::F16: return RowFormat::F16;
    case FloatType::F32: break;
  }
  return RowFormat::F32;
}

std::optional<FloatType> float_type_of(RowFormat format) {
  switch (format) {
    case RowFormat::F32: return FloatType::F32;
    case RowFormat::Bf16: return FloatType::Bf16;
    case RowFormat::F16: return FloatType::F16;
    default: return std::nullopt;
  }
}

std::size_t Buffer::row_bytes() const {
  if (const std::optional<FloatType> type = float_type_of(format)) return width * size_of(*type);
  if (format == RowFormat::Int8) return int8_row_bytes(width, group);
  if (format == RowFormat::Fp8) return fp8_row_bytes(fp8_layout());
  return width * (format == RowFormat::I32 ? sizeof(std::int32_t) : 1);
}

std::size_t Buffer::stride() const {
  const std::size_t bytes = round_up(row_bytes(), kCacheLine);
  // A kernel walks several rows side by side. A multiple of 2 KiB apart, they would compete for two sets of
  // L1.
  return role != BufferRole::Cache && bytes % 2048 == 0 ? bytes + kCacheLine : bytes;
}

std::string Buffer::describe() const {
  constexpr std::array kFormats{"f32", "bf16",  "f16",         "i32",        "int8",
                                "fp8", "bytes", "scaled int8", "scaled e4m3"};
  constexpr std::array kDomains{"1",         "tokens", "sequences", "outputs",
                                "head rows", "pages",  "guests",    "guest pairs"};
  return fmt::format("{} {}[{}{}, {}]", name, kFormats[static_cast<std::size_t>(format)],
                     kDomains[static_cast<std::size_t>(rows.domain)],
                     rows.copies == 1 ? "" : fmt::format(" x {}", rows.copies), width);
}

}  // namespace moesaic
