#include "comm/net/link.h"

#include <array>

namespace moesaic::comm {

pollfd Link::events() const {
  const bool writes = stream_.unsent_bytes() > 0 || (stream_.established() && !outgoing_.empty());
  return {socket().get(), static_cast<short>(writes ? POLLIN | POLLOUT : POLLIN), 0};
}

void Link::send(const Frame& frame) {
  unwritten_bytes_ += outgoing_.emplace_back(encode(frame)).size();
  flush();
}

void Link::flush() {
  while (stream_.flush() && !outgoing_.empty()) {
    const std::size_t count = stream_.write(std::string_view(outgoing_.front()).substr(written_));
    if (count == 0) return;
    written_ += count;
    unwritten_bytes_ -= count;
    if (written_ < outgoing_.front().size()) continue;
    outgoing_.pop_front();
    written_ = 0;
  }
}

bool Link::receive() {
  if (parsed_ > 0) incoming_ = incoming_.substr(std::exchange(parsed_, 0));
  const std::size_t before = incoming_.size();
  stream_.receive();
  std::array<char, 16 << 10> bytes;
  while (const std::size_t count = stream_.read(bytes)) incoming_.append(bytes.data(), count);
  return incoming_.size() > before;
}

std::optional<Frame> Link::next_frame(std::size_t max_body_bytes) {
  std::optional<ParsedFrame> parsed =
      parse_frame(std::string_view(incoming_).substr(parsed_), max_body_bytes);
  if (!parsed) return std::nullopt;
  parsed_ += parsed->bytes;
  return std::move(parsed->frame);
}

}  // namespace moesaic::comm
