#include "comm/net/frame.h"

#include "core/error.h"
#include "core/text.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kSizeBytes = 4;
constexpr std::size_t kMaxPrintedBytes = 2000;
constexpr std::size_t kMaxChecksumFields = 1 << 22;

struct FieldCount {
  std::size_t least;
  std::size_t most;
};

FieldCount field_count(FrameKind kind) {
  using enum FrameKind;
  switch (kind) {
    case Welcome:
    case Stop: return {0, 0};
    case Refusal:
    case Beat:
    case Lost: return {1, 1};
    case Entry: return {2, 2};
    case Message: return {3, 3};
    case Greeting:
    case Hello:
    case Roster: return {1, kMaxFrameFields};
    case Checksums: return {0, kMaxChecksumFields};
  }
  fail("the byte {:#04x} starts no frame", static_cast<int>(kind));
}

void append_size(std::string& bytes, std::size_t size) {
  for (std::size_t i = 0; i < kSizeBytes; ++i) bytes.push_back(static_cast<char>(size >> (8 * i)));
}

std::size_t take_size(std::string_view& bytes) {
  if (bytes.size() < kSizeBytes) fail("a frame ends within a field's size");
  std::size_t size = 0;
  for (std::size_t i = 0; i < kSizeBytes; ++i) {
    size |= std::size_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  }
  bytes.remove_prefix(kSizeBytes);
  return size;
}

}  // namespace

std::string encode(const Frame& frame) {
  std::size_t body_bytes = 0;
  for (const std::string& field : frame.fields) body_bytes += kSizeBytes + field.size();

  std::string bytes;
  bytes.reserve(kFrameHeaderBytes + body_bytes);
  bytes.push_back(static_cast<char>(frame.kind));
  append_size(bytes, body_bytes);
  for (const std::string& field : frame.fields) {
    append_size(bytes, field.size());
    bytes += field;
  }
  return bytes;
}

std::optional<ParsedFrame> parse_frame(std::string_view bytes, std::size_t max_body_bytes) {
  if (bytes.empty()) return std::nullopt;
  Frame frame{static_cast<FrameKind>(bytes.front()), {}};
  const FieldCount count = field_count(frame.kind);
  if (bytes.size() < kFrameHeaderBytes) return std::nullopt;

  bytes.remove_prefix(1);
  const std::size_t body_bytes = take_size(bytes);
  if (body_bytes > max_body_bytes) fail("a frame has {} bytes; the limit is {}", body_bytes, max_body_bytes);
  if (bytes.size() < body_bytes) return std::nullopt;

  for (std::string_view body = bytes.substr(0, body_bytes); !body.empty();) {
    if (frame.fields.size() == count.most) fail("a frame has more than {} fields", count.most);
    const std::size_t size = take_size(body);
    if (size > body.size()) fail("a field runs past the end of its frame");
    frame.fields.emplace_back(body.substr(0, size));
    body.remove_prefix(size);
  }
  if (frame.fields.size() < count.least) fail("a frame has fewer than {} fields", count.least);
  return ParsedFrame{std::move(frame), kFrameHeaderBytes + body_bytes};
}

int parse_number(std::string_view field, int max) {
  const int number = parse_whole<int>(field).value_or(-1);
  if (number < 0 || number > max) {
    fail("a frame has '{}' for a number from 0 to {}", printable(field), max);
  }
  return number;
}

std::string printable(std::string_view text) {
  std::string line;
  for (const char character : text.substr(0, kMaxPrintedBytes)) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || code == 0x7F) {
      line += fmt::format("\\x{:02x}", code);
    } else {
      line += character;
    }
  }
  return text.size() > kMaxPrintedBytes ? line + "..." : line;
}

}  // namespace moesaic::comm
