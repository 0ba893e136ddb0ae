#include "comm/net/frame.h"

#include <boost/endian/conversion.hpp>
#include <cstdint>

#include "core/error.h"
#include "core/text.h"

namespace moesaic::comm {
namespace {

constexpr char kFrameMark = '\xA0';
constexpr std::size_t kMaxPrintedBytes = 2000;

}  // namespace

std::string frame_header(std::size_t body_bytes) {
  unsigned char size[kFrameHeaderBytes - 1];
  boost::endian::store_little_u32(size, static_cast<std::uint32_t>(body_bytes));
  return kFrameMark + std::string(size, size + sizeof(size));
}

std::optional<std::string_view> parse_frame(std::string_view bytes, std::size_t max_body_bytes) {
  if (!bytes.empty() && bytes[0] != kFrameMark)
    fail("the byte {:#04x} starts no frame", static_cast<unsigned char>(bytes[0]));
  if (bytes.size() < kFrameHeaderBytes) return std::nullopt;
  const std::size_t size = boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(&bytes[1]));
  if (size > max_body_bytes) fail("a frame has {} bytes; the limit is {}", size, max_body_bytes);
  if (bytes.size() < kFrameHeaderBytes + size) return std::nullopt;
  return bytes.substr(kFrameHeaderBytes, size);
}

std::string log_safe(std::string_view text) {
  return printable(text.substr(0, kMaxPrintedBytes)) + (text.size() > kMaxPrintedBytes ? "..." : "");
}

}  // namespace moesaic::comm
