#include "program/buffer.h"

#include <fmt/core.h>

#include <string_view>

#include "core/arithmetic.h"

namespace moesaic {
namespace {

std::string_view name_of(RowFormat format) {
  switch (format) {
    case RowFormat::Float: return "float";
    case RowFormat::F32: return "f32";
    case RowFormat::Bf16: return "bf16";
    case RowFormat::F16: return "f16";
    case RowFormat::I32: return "i32";
    case RowFormat::Int8: return "int8";
    case RowFormat::Fp8: return "fp8";
    case RowFormat::ScaledInt8: return "scaled int8";
    case RowFormat::ScaledE4M3: return "scaled e4m3";
    case RowFormat::Bytes: break;
  }
  return "bytes";
}

std::string_view name_of(RowDomain domain) {
  switch (domain) {
    case RowDomain::Tokens: return "tokens";
    case RowDomain::Sequences: return "sequences";
    case RowDomain::Outputs: return "outputs";
    case RowDomain::LmHeadRows: return "lm_head rows";
    case RowDomain::KvBlocks: return "KV blocks";
    case RowDomain::WindowBlocks: return "window blocks";
    case RowDomain::StateSlots: return "state slots";
    case RowDomain::ReceivedTokens: return "received tokens";
    case RowDomain::ReceivedPairs: return "received pairs";
    case RowDomain::Single: break;
  }
  return "1";
}

}  // namespace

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
  return width * (format == RowFormat::I32 || format == RowFormat::Float ? 4 : 1);
}

std::size_t Buffer::stride() const { return round_up(row_bytes(), kCacheLine); }

std::string Buffer::describe() const {
  return fmt::format("{} {}[{}{}, {}]", name, name_of(format), name_of(rows.domain),
                     rows.copies == 1 ? "" : fmt::format(" x {}", rows.copies), width);
}

}  // namespace moesaic
