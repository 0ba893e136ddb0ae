#include "comm/cluster/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

namespace moesaic::comm {
namespace {

constexpr std::size_t kReadBytes = 64 << 10;

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Link::Link(Descriptor socket) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

pollfd Link::events() const {
  return {socket_.get(), static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Link::send(const Frame& frame) {
  unsent_bytes_ += outgoing_.emplace_back(encode(frame)).size();
  flush();
}

void Link::flush() {
  while (!outgoing_.empty()) {
    const std::string_view rest = std::string_view(outgoing_.front()).substr(written_);
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) {
      if (!must_wait()) shutdown(socket_.get(), SHUT_RDWR);
      return;
    }
    written_ += static_cast<std::size_t>(count);
    unsent_bytes_ -= static_cast<std::size_t>(count);
    if (written_ < outgoing_.front().size()) return;
    outgoing_.pop_front();
    written_ = 0;
  }
}

bool Link::receive() {
  if (parsed_ > 0) incoming_ = incoming_.substr(std::exchange(parsed_, 0));
  char bytes[kReadBytes];
  const ssize_t count = recv(socket_.get(), bytes, sizeof(bytes), 0);
  if (count > 0) {
    incoming_.append(bytes, static_cast<std::size_t>(count));
  } else if (count == 0 || !must_wait()) {
    closed_ = true;
  }
  return count > 0;
}

std::optional<Frame> Link::next_frame(std::size_t max_body_bytes) {
  std::optional<ParsedFrame> parsed =
      parse_frame(std::string_view(incoming_).substr(parsed_), max_body_bytes);
  if (!parsed) return std::nullopt;
  parsed_ += parsed->bytes;
  return std::move(parsed->frame);
}

}  // namespace moesaic::comm
