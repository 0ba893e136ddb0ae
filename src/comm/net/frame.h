#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// A frame is the byte 0xA0, the size of its body (4 bytes, little-endian) and the body. No text protocol and
// no TLS record starts with 0xA0, so another kind of server is known by its first byte.
namespace moesaic::comm {

inline constexpr std::size_t kFrameHeaderBytes = 5;

std::string frame_header(std::size_t body_bytes);

// Returns the body of the frame at the start of `bytes`, or nothing if more bytes must come. Throws an Error
// as soon as they cannot be a frame with a body of at most `max_body_bytes`.
std::optional<std::string_view> parse_frame(std::string_view bytes, std::size_t max_body_bytes);

// Makes another process's text printable, and short enough for one line of a log.
std::string log_safe(std::string_view text);

}  // namespace moesaic::comm
