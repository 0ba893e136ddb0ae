#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>

#include "core/float_type.h"
#include "program/kv_block.h"
#include "quant/activations.h"

namespace moesaic {

// The domain says what a buffer has one row for.
enum class RowDomain {
  Single,
  Tokens,        // every token of the step
  Sequences,     // every sequence of the step
  Outputs,       // the tokens whose next-token distribution is wanted
  LmHeadRows,    // the outputs that one launch of the lm_head covers
  KvBlocks,      // the KV cache of layers that attend to a whole sequence
  WindowBlocks,  // the KV cache of layers with a sliding window
  StateSlots,    // the states of recurrent layers
  // The caller of a launch does not count the last two domains: op::MoeDispatch does, anew in each layer.
  ReceivedTokens,  // the tokens, of any replica, that this rank's experts may read
  ReceivedPairs,   // the token-expert pairs whose experts this rank holds
};

// RowCounts has a number of rows for each domain: either a program's capacity, or what one step uses of it.
class RowCounts {
 public:
  int& operator[](RowDomain domain) { return counts_[static_cast<std::size_t>(domain)]; }
  int operator[](RowDomain domain) const { return counts_[static_cast<std::size_t>(domain)]; }
  bool operator==(const RowCounts&) const = default;

 private:
  std::array<int, 10> counts_{1};
};

struct Rows {
  RowDomain domain = RowDomain::Single;
  // A buffer of token-expert pairs has `copies` rows for each token, and they are sorted by expert.
  int copies = 1;
  bool by_expert = false;

  int count(const RowCounts& counts) const { return counts[domain] * copies; }
  bool operator==(const Rows&) const = default;
};

enum class RowFormat {
  // The back end chooses the type of such rows, with assign_types(). Until then they count as f32, the
  // widest.
  Float,
  F32,
  Bf16,
  F16,
  I32,
  // Int8 and Fp8 rows hold codes and their scales, laid out as in quant/activations.h.
  Int8,
  Fp8,
  Bytes,  // a struct that the op names
  // Only caches have the scaled formats, and their width then counts bytes: see quant/kv_cache.h.
  ScaledInt8,
  ScaledE4M3,
};

RowFormat row_format(FloatType type);
std::optional<FloatType> float_type_of(RowFormat format);

enum class BufferRole {
  Scratch,  // lives within one launch of one graph, and shares memory with others
  Shared,   // zero at first; keeps its contents, and the host may read and write it between launches
  Cache,    // keeps its contents, in a layout that only the back end knows
};

enum class BufferId : int {};

struct Buffer {
  std::string name;
  Rows rows;
  RowFormat format = RowFormat::F32;
  int width = 0;
  BufferRole role = BufferRole::Scratch;
  int group = 0;             // columns for each sum of an int8 row, or each scale of an FP8 row
  bool e8m0_scales = false;  // whether an FP8 row's scales are powers of two
  bool patched = false;      // The host writes this input only through Executable::patch().

  Fp8Layout fp8_layout() const { return {width, group, e8m0_scales}; }
  std::size_t row_bytes() const;
  // Rows are whole cache lines apart, so that threads writing neighbouring rows share none. A back end may
  // pad them further, so kernels take their strides from views.
  std::size_t stride() const;
  std::size_t bytes(const RowCounts& capacity) const { return rows.count(capacity) * stride(); }
  // Returns a text such as "q_proj f32[tokens, 4096]".
  std::string describe() const;
};

// A view gives the address and the row stride of a buffer.
struct BufferView {
  std::byte* data = nullptr;
  std::size_t stride = 0;

  template <typename T = std::byte>
  T* row(std::size_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
};

}  // namespace moesaic
