#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/float_type.h"
#include "core/io/mapped_file.h"

namespace moesaic {

using Shape = std::vector<std::int64_t>;

// Returns a text such as "[2048, 768]".
std::string to_string(const Shape& shape);
// Swaps the last two axes.
Shape transposed(Shape shape);

// Says how much of a checkpoint is at hand. With less than its files, it can be checked but not loaded.
enum class Evidence {
  Files,
  Headers,  // A header stub stands for each safetensors file: the file's header, and then its size in 8
            // bytes.
  Config,   // Each tensor is assumed to have whatever dtype and shape are asked of it.
};

// Describes a tensor in a safetensors file, which has been checked to hold all of it.
struct Tensor {
  std::string name;
  std::string dtype;  // as the file spells it: "BF16", "I8", ...
  Shape shape;
  std::shared_ptr<const MappedFile> file;
  std::size_t offset = 0;  // from the start of the file
  Evidence evidence = Evidence::Files;

  bool has_values() const { return evidence == Evidence::Files; }
  bool is_assumed() const { return evidence == Evidence::Config; }
  std::size_t size() const;
  std::size_t element_bytes() const;
  // These throw an Error if the tensor has another dtype or shape.
  void expect_dtype(std::initializer_list<std::string_view> choices) const;
  void expect_shape(const Shape& wanted) const;
  // Throws an Error unless the dtype is F32, BF16 or F16.
  FloatType float_type() const;
  std::vector<float> read_floats(std::size_t first, std::size_t count) const;
  // Throws an Error that names the tensor and its file.
  [[noreturn]] void reject(std::string_view reason) const;
};

// Reads only the header.
std::vector<Tensor> open_safetensors(const std::filesystem::path& path, Evidence evidence = Evidence::Files);

// A file opens with the length of its header, in this many bytes.
inline constexpr std::size_t kHeaderLengthBytes = sizeof(std::uint64_t);
// Returns how many of a file's first bytes belong in its header stub, given that length.
std::uint64_t stub_prefix_bytes(std::uint64_t header_length, std::uint64_t file_size);

// These read a `*.safetensors.index.json`, and throw an Error that names it if it is malformed.
// A weight map gives each tensor's file as the index spells it, relative to the index's folder.
using WeightMap = std::unordered_map<std::string, std::string>;
WeightMap read_weight_map(const std::filesystem::path& index);
// Returns the path of each file once.
std::vector<std::filesystem::path> read_shard_index(const std::filesystem::path& index);

}  // namespace moesaic
