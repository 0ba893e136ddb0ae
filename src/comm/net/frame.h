#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What travels on a control connection. A frame is its kind (1 byte), the size of its body (4 bytes,
// little-endian) and its body; a body is a run of fields, each its size (4 bytes) and its bytes. Numbers are
// fields of decimal digits.
namespace moesaic::comm {

// With their fields. No value is a character of ASCII or TLS, so another server is known by its first byte.
enum class FrameKind : std::uint8_t {
  Greeting = 0xA0,  // the protocol's name, the salt of the key, the path of the head's secret file or nothing
  Hello,            // an Application; or, on a port for activations, the caller's number
  Welcome,          // none; it answers a Hello, and again the Checksums
  Refusal,          // why
  Roster,           // the receiver's number, then the members
  Beat,             // the sender's count of progress
  Entry,            // a key, its value
  Message,          // the sender's number, the receiver's, the text
  Stop,             // none
  Lost,             // why
  Checksums,        // a name and its checksum, for each thing that the sender holds
};

inline constexpr std::size_t kFrameHeaderBytes = 5;
inline constexpr std::size_t kMaxFrameFields = 1 << 16;

struct Frame {
  FrameKind kind = FrameKind::Stop;
  std::vector<std::string> fields;

  bool operator==(const Frame&) const = default;
};

struct ParsedFrame {
  Frame frame;
  std::size_t bytes = 0;
};

std::string encode(const Frame& frame);

// The frame at the start of `bytes`, with as many fields as its kind needs, or nothing if more bytes must
// come. Throws an Error as soon as they cannot be a frame with a body of at most `max_body_bytes`.
std::optional<ParsedFrame> parse_frame(std::string_view bytes, std::size_t max_body_bytes);

// Throws an Error unless the field is a number from 0 to `max`.
int parse_number(std::string_view field, int max);

// Another process's text, made fit for one line of a log.
std::string printable(std::string_view text);

}  // namespace moesaic::comm
