#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace moesaic {

// A rule says how the E8M0 scale of a block of E4M3 values follows from its largest magnitude. The scale's
// code is the exponent field of that magnitude as an f32, minus 8, as E4M3's largest value is 1.75 * 2^8. For
// E2M1 values it is that field minus 2.
struct ExponentRule {
  std::int32_t carry = 0;  // added to the f32's bits first, so that a large mantissa raises the exponent
  int min_code = 0;

  bool operator==(const ExponentRule&) const = default;
};

// The OCP specification, ModelSlim and Ascend never raise the exponent, so a value may saturate.
inline constexpr ExponentRule kFloorExponent{};
// compressed-tensors raises it for a mantissa of 1.75 or more.
inline constexpr ExponentRule kEvenExponent{.carry = 0x200000};
// ModelOpt takes 2^ceil(log2(magnitude / 448)), which raises it for a mantissa above 1.75.
inline constexpr ExponentRule kCeilExponent{.carry = 0x1FFFFF};
// DeepSeek's ue8m0 does the same to a magnitude of at least 1e-4, whose scale is 2^-22.
inline constexpr ExponentRule kUe8m0Exponent{.carry = kCeilExponent.carry, .min_code = 127 - 22};

// The format says how a layer's input is rounded before it meets the weights. No scale ever spans two tokens.
struct ActivationFormat {
  enum class Type { Float, Int8, E4M3 };
  enum class Scaling {
    Dynamic,  // the largest magnitude over 448 or `int8_divisor`
    Mx,       // a power of two, by `exponent`; only with E4M3
    Static,   // code = round(x / scale + zero), saturated; the weight's bias must make up for `zero`
  };

  Type type = Type::Float;
  Scaling scaling = Scaling::Dynamic;
  // In E4M3, this many inputs have one scale. In int8, this many codes are summed together, and the builder
  // sets it to the weight's group. 0 is the whole row.
  int group = 0;
  float scale = 1;
  float zero = 0;  // only with Int8
  ExponentRule exponent;
  float int8_divisor = 127;  // compressed-tensors has 127.5, and so reaches the code -128
  // With MX scaling, this rounds the scaled values to E2M1, as MXFP4 has them. Each is an E4M3 value too, so
  // the row is still an FP8 row, and the matmuls need not know.
  bool e2m1 = false;

  // Returns a text such as "int8 per token".
  std::string describe() const;
  bool operator==(const ActivationFormat&) const = default;
};

inline constexpr ActivationFormat kInt8PerToken{.type = ActivationFormat::Type::Int8};

// An int8 row is this header, then the codes, padded with zeros to a multiple of kInt8RowPadding, then each
// group's sum of codes as an int32, with which a kernel takes out the weights' offsets and zero points. The
// row is self-contained, so it can be gathered or sent as plain bytes.
struct Int8RowHeader {
  float scale;
  std::int32_t has_lowest;  // whether a code is -128
  std::int64_t zero = 0;    // A GPU copies codes in aligned pieces of 16 bytes.
};
inline constexpr int kInt8RowPadding = 8;

std::size_t int8_row_bytes(int width, int group);

// An FP8 row is `width` E4M3 codes and then, unaligned, the scale of each group. A value is its code times
// its group's scale. Like an int8 row, it is self-contained.
struct Fp8Layout {
  int width = 0;
  int group = 0;             // this many values have one scale; 0 is the whole row
  bool e8m0_scales = false;  // each scale is one E8M0 byte, as MX scaling has it, and not an f32
};

Fp8Layout fp8_layout(const ActivationFormat& format, int width);
std::size_t fp8_row_bytes(const Fp8Layout& layout);
void decode_fp8_row(const Fp8Layout& layout, const std::byte* row, float* values);

// Writes an int8 row or an FP8 row. Ties go to even. In every format, a group with NaN or infinity gets codes
// of zero and a scale that is not finite, so that saturation cannot hide it.
void quantize_activations(const ActivationFormat& format, std::span<const float> values, std::byte* row);

}  // namespace moesaic
