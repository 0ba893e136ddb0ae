#include "comm/gloo/gloo_pair.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "comm/net/frame.h"

namespace moesaic::comm {
namespace {

namespace tcp = gloo::transport::tcp;
using HeldBuffer = gloo::NonOwningPtr<tcp::UnboundBuffer>;

}  // namespace

GlooPair::GlooPair(tcp::Context& context, tcp::Device& device, int node, Link::Released link, bool encrypt)
    : Pair(&context, &device, node, context.getTimeout()), stream_(std::move(link)), encrypt_(encrypt) {
  const std::lock_guard lock(m_);
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  getpeername(socket().get(), reinterpret_cast<sockaddr*>(&address), &size);
  peer_ = tcp::Address(address);

  device_->unregisterDescriptor(fd_, this);
  dup3(socket().get(), fd_, O_CLOEXEC);  // This closes the base class's port.
  device_->registerDescriptor(fd_, EPOLLIN, this);
  Pair::changeState(CONNECTED);
}

// The device's thread must be done with the stream before that is destroyed.
GlooPair::~GlooPair() {
  const std::lock_guard lock(m_);
  if (state_ != CLOSED) Pair::changeState(CLOSED);
}

std::string GlooPair::fault() const {
  const std::lock_guard lock(fault_mutex_);
  return fault_;
}

// Returns whether all of the op has reached the socket. If not, Gloo calls again once that has room. A broken
// connection is left for read() to report, since Gloo may throw on its own thread after a failed write.
bool GlooPair::write(tcp::Op& op) {
  if (!encrypt_) return Pair::write(op);
  if (state_ == CLOSED) return false;
  HeldBuffer buffer(op.ubuf);
  if (op.getOpcode() == tcp::Op::SEND_UNBOUND_BUFFER && !buffer) return false;

  while (stream_.flush()) {
    if (op.nwritten == op.preamble.nbytes) {
      writeComplete(op, buffer, op.getOpcode());
      return true;
    }
    std::array<iovec, 2> parts{};  // what is left of the header and of the payload
    int count = 0;
    prepareWrite(op, buffer, parts.data(), count);
    // The stream is empty here, so it takes the header whole.
    for (const iovec& part : parts)
      op.nwritten += stream_.write({static_cast<const char*>(part.iov_base), part.iov_len});
    if (!stream_.fault().empty()) break;
  }
  return false;
}

// Returns whether an op is complete. Gloo calls until none is, which drains the stream.
bool GlooPair::read() {
  if (!encrypt_) return Pair::read();
  if (state_ == CLOSED) return false;
  HeldBuffer buffer;
  iovec room{};
  while (const ssize_t wanted = prepareRead(rx_, buffer, room)) {
    if (wanted < 0) return false;
    const std::size_t count = stream_.read({static_cast<char*>(room.iov_base), room.iov_len});
    rx_.nread += count;
    bytes_read_ += count;
    if (count > 0 || stream_.receive()) continue;
    unfinished_record_ = stream_.within_record() ? bytes_read_ + 1 : 0;
    if (stream_.closed()) close_for(stream_.fault());
    return false;
  }
  readComplete(buffer);
  return true;
}

void GlooPair::handleReadWrite(int events) {
  try {
    Pair::handleReadWrite(events);
  } catch (const std::exception& error) {
    close_for("Gloo got malformed bytes: " + log_safe(error.what()));
  }
}

void GlooPair::close_for(const std::string& fault) {
  if (state_ == CLOSED) return;
  {
    const std::lock_guard lock(fault_mutex_);
    fault_ = fault;
  }
  signalException(fault.empty() ? "the connection closed" : fault);
}

}  // namespace moesaic::comm
