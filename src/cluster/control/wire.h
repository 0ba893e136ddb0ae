#pragma once

#include <cereal/cereal.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/error.h"

// The one encoding of all that crosses a control link. A type takes part through cereal's
// `serialize(archive, value)`. Numbers are little-endian, and a list or a string starts with its length in 4
// bytes. cereal's own binary archive is not used, since it allocates whatever a length announces.
namespace moesaic::wire {

class Writer : public cereal::OutputArchive<Writer, cereal::AllowEmptyClassElision> {
 public:
  explicit Writer(std::string& bytes) : OutputArchive(this), bytes_(bytes) {}

  void write(const void* from, std::size_t size) { bytes_.append(static_cast<const char*>(from), size); }

 private:
  std::string& bytes_;
};

class Reader : public cereal::InputArchive<Reader, cereal::AllowEmptyClassElision> {
 public:
  explicit Reader(std::string_view bytes) : InputArchive(this), rest_(bytes) {}

  void expect(std::size_t size) const {
    if (size > rest_.size()) fail("it ends too soon");
  }
  void read(void* to, std::size_t size) {
    expect(size);
    rest_.remove_prefix(rest_.copy(static_cast<char*>(to), size));
  }
  bool finished() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

template <typename Number>
  requires std::is_arithmetic_v<Number>
void save(Writer& writer, const Number& number) {
  writer.write(&number, sizeof(number));
}

template <typename Number>
  requires std::is_arithmetic_v<Number>
void load(Reader& reader, Number& number) {
  std::conditional_t<std::is_same_v<Number, bool>, std::uint8_t, Number> stored{};
  reader.read(&stored, sizeof(stored));
  number = static_cast<Number>(stored);
}

template <typename T>
void save(Writer& writer, const cereal::BinaryData<T>& data) {
  writer.write(data.data, data.size);
}

template <typename T>
void load(Reader& reader, cereal::BinaryData<T>& data) {
  reader.read(data.data, data.size);
}

template <typename T>
void serialize(Writer& writer, cereal::NameValuePair<T>& named) {
  writer(named.value);
}

template <typename T>
void serialize(Reader& reader, cereal::NameValuePair<T>& named) {
  reader(named.value);
}

template <typename T>
void serialize(Writer& writer, cereal::SizeTag<T>& length) {
  writer(static_cast<std::uint32_t>(length.size));
}

template <typename T>
void serialize(Reader& reader, cereal::SizeTag<T>& length) {
  std::uint32_t size = 0;
  reader(size);
  reader.expect(size);  // Every element takes a byte or more.
  length.size = size;
}

// An element may be far larger in memory than a byte, so the list grows only as its elements are read.
template <typename Element>
  requires std::is_class_v<Element>
void load(Reader& reader, std::vector<Element>& list) {
  cereal::size_type size = 0;
  reader(cereal::make_size_tag(size));
  list.clear();
  while (list.size() < size) reader(list.emplace_back());
}

template <typename Value>
std::string encode(const Value& value) {
  std::string bytes;
  Writer{bytes}(value);
  return bytes;
}

// Throws an Error unless `bytes` are exactly one Value.
template <typename Value>
Value decode(std::string_view bytes) {
  try {
    Value value;
    Reader reader(bytes);
    reader(value);
    if (!reader.finished()) fail("it goes on after its end");
    return value;
  } catch (const std::runtime_error& fault) {
    fail("a message from another node is malformed: {}", fault.what());
  }
}

}  // namespace moesaic::wire

CEREAL_SETUP_ARCHIVE_TRAITS(moesaic::wire::Reader, moesaic::wire::Writer)
