#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/json.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::optional<std::uint64_t> dtype_bytes(const std::string& dtype) {
  static const std::map<std::string, std::uint64_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8},
  };
  const auto entry = sizes.find(dtype);
  return entry != sizes.end() ? std::optional(entry->second) : std::nullopt;
}

std::string read_header(const MappedFile& file) {
  const std::string name = file.path().string();
  std::uint64_t length = 0;
  file.read(0, sizeof length, &length);
  if (std::memcmp(&length, "version ", sizeof length) == 0) {
    fail("{}: this is a Git LFS pointer, not the weights; run `git lfs pull`", name);
  }
  if (length > kMaxHeaderBytes) fail("{}: not a safetensors file", name);
  if (length > file.size() - sizeof length) fail("{}: the file is truncated within its header", name);
  std::string header(length, '\0');
  file.read(sizeof length, length, header.data());
  return header;
}

// A large model has tens of megabytes of headers and index, which simdjson reads ten times as fast as the
// parser in core. The result points into `parser`.
simdjson::dom::object parse_object(simdjson::dom::parser& parser, std::string_view text,
                                   const std::filesystem::path& origin) {
  simdjson::dom::object object;
  if (const simdjson::error_code fault = parser.parse(text.data(), text.size()).get(object)) {
    fail("{}: invalid JSON, or not an object: {}", origin.string(), simdjson::error_message(fault));
  }
  return object;
}

// Calls `visit` with the name of each tensor and of its file.
void visit_weight_map(const std::filesystem::path& index, const auto& visit) {
  simdjson::dom::parser parser;
  simdjson::dom::object map;
  if (parse_object(parser, read_json_text(index), index)["weight_map"].get(map) != simdjson::SUCCESS) {
    fail("{}: weight_map is missing", index.string());
  }
  for (const auto [tensor, file] : map) {
    if (!file.is_string()) fail("{}: weight_map names no file for {}", index.string(), tensor);
    visit(tensor, file.get_string().value_unsafe());
  }
}

Shape read_sizes(const Tensor& tensor, simdjson::dom::element entry, const char* key) {
  simdjson::dom::array list;
  if (entry[key].get(list) != simdjson::SUCCESS) tensor.reject(fmt::format("has no valid \"{}\"", key));
  Shape sizes;
  sizes.reserve(list.size());
  for (const simdjson::dom::element size : list) {
    if (size.get(sizes.emplace_back()) != simdjson::SUCCESS || sizes.back() < 0) {
      tensor.reject(fmt::format("has no valid \"{}\"", key));
    }
  }
  return sizes;
}

// Fills in the tensor from its header entry, and returns where it ends in the file.
std::size_t describe(Tensor& tensor, simdjson::dom::element entry, std::size_t data_start) {
  std::string_view dtype;
  if (entry["dtype"].get(dtype) != simdjson::SUCCESS) tensor.reject("has no valid \"dtype\"");
  tensor.dtype = dtype;
  tensor.shape = read_sizes(tensor, entry, "shape");
  const Shape span = read_sizes(tensor, entry, "data_offsets");
  if (span.size() != 2 || span[0] > span[1]) tensor.reject("has no valid \"data_offsets\"");

  std::optional<std::uint64_t> bytes = dtype_bytes(tensor.dtype);
  if (!bytes) tensor.reject(fmt::format("has the unknown dtype {:?}", dtype));
  bool overflow = false;
  for (const std::int64_t extent : tensor.shape) overflow |= __builtin_mul_overflow(*bytes, extent, &*bytes);
  if (overflow || *bytes != static_cast<std::uint64_t>(span[1] - span[0])) {
    tensor.reject(
        fmt::format("is {} {}, but has {} bytes", tensor.dtype, to_string(tensor.shape), span[1] - span[0]));
  }
  tensor.offset = data_start + span[0];
  return data_start + span[1];
}

}  // namespace

std::string to_string(const Shape& shape) {
  std::string list;
  for (const std::int64_t extent : shape) list += fmt::format("{}{}", list.empty() ? "" : ", ", extent);
  return "[" + list + "]";
}

Shape transposed(Shape shape) {
  std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

std::size_t Tensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{});
}

std::size_t Tensor::element_bytes() const { return dtype_bytes(dtype).value(); }

void Tensor::expect_dtype(std::initializer_list<std::string_view> choices) const {
  if (is_assumed() || std::ranges::find(choices, dtype) != choices.end()) return;
  reject(fmt::format("is {}, but should be {}", dtype, fmt::join(choices, " or ")));
}

void Tensor::expect_shape(const Shape& wanted) const {
  if (is_assumed() || shape == wanted) return;
  reject(fmt::format("has shape {}, but config.json calls for {}", to_string(shape), to_string(wanted)));
}

FloatType Tensor::float_type() const {
  expect_dtype({"BF16", "F16", "F32"});
  if (dtype == "BF16") return FloatType::Bf16;
  return dtype == "F16" ? FloatType::F16 : FloatType::F32;
}

std::vector<float> Tensor::read_floats(std::size_t first, std::size_t count) const {
  const FloatType type = float_type();
  std::vector<std::byte> stored(count * size_of(type));
  file->read(offset + first * size_of(type), stored.size(), stored.data());
  std::vector<float> values(count);
  load_floats(type, stored.data(), count, values.data());
  return values;
}

void Tensor::reject(std::string_view reason) const {
  fail("{}: tensor {} {}", file->path().string(), name, reason);
}

// The length alone shows what is wrong with a file whose header would be too long.
std::uint64_t stub_prefix_bytes(std::uint64_t header_length, std::uint64_t file_size) {
  const bool fits = header_length <= kMaxHeaderBytes && kHeaderLengthBytes + header_length <= file_size;
  return kHeaderLengthBytes + (fits ? header_length : 0);
}

std::vector<Tensor> open_safetensors(const std::filesystem::path& path, Evidence evidence) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string text = read_header(*file);
  simdjson::dom::parser parser;
  const simdjson::dom::object header = parse_object(parser, utf8::without_byte_order_mark(text), path);

  std::vector<Tensor> tensors;
  std::size_t end = 0;
  tensors.reserve(header.size());
  for (const auto [name, entry] : header) {
    if (name == "__metadata__") continue;
    tensors.push_back({.name = std::string(name), .file = file, .evidence = evidence});
    end = std::max(end, describe(tensors.back(), entry, kHeaderLengthBytes + text.size()));
  }
  std::uint64_t size = file->size();
  if (evidence == Evidence::Headers) file->read(size - sizeof size, sizeof size, &size);
  if (end > size) fail("{}: the file is truncated: it has {} of its {} bytes", path.string(), size, end);
  return tensors;
}

WeightMap read_weight_map(const std::filesystem::path& index) {
  WeightMap map;
  visit_weight_map(index,
                   [&](std::string_view tensor, std::string_view file) { map[std::string(tensor)] = file; });
  return map;
}

std::vector<std::filesystem::path> read_shard_index(const std::filesystem::path& index) {
  std::set<std::string, std::less<>> names;
  visit_weight_map(index, [&](std::string_view /*tensor*/, std::string_view file) {
    if (!names.contains(file)) names.emplace(file);
  });
  std::vector<std::filesystem::path> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(index.parent_path() / name);
  return files;
}

}  // namespace moesaic
