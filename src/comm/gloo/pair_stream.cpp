#include "comm/gloo/pair_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <utility>

namespace moesaic::comm {
namespace {

// A buffer has spare room for its records' headers and tags, a key update and an alert, so that OpenSSL never
// has to wait in the middle of a write.
constexpr std::size_t kSpareBytes = 1024;
constexpr std::size_t kBufferBytes = 8 * kTlsRecordBytes + kSpareBytes;

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

PairStream::PairStream(Link::Released link)
    : socket_(std::move(link.socket)), session_(std::move(link.session)), buffers_(nullptr, BIO_free) {
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  if (BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes) != 1) throw std::bad_alloc();
  buffers_.reset(outer);
  SSL_set_bio(session_.get(), inner, inner);
  // Asio has set these modes, which stop a write after one record and allocate anew for each.
  SSL_clear_mode(session_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
}

std::size_t PairStream::unsent_bytes() const { return BIO_ctrl_pending(buffers_.get()); }

std::size_t PairStream::write(std::string_view bytes) {
  const std::size_t room = kBufferBytes - unsent_bytes();
  if (!fault_.empty() || bytes.empty() || room <= kSpareBytes) return 0;
  const std::size_t size = std::min(bytes.size(), room - kSpareBytes);
  session_.prepare_to_write(size);
  std::size_t written = 0;
  ERR_clear_error();  // The queue is the thread's, and may hold another connection's fault.
  if (SSL_write_ex(session_.get(), bytes.data(), size, &written) != 1) note_fault();
  return written;
}

bool PairStream::flush() {
  while (unsent_bytes() > 0) {
    char* bytes = nullptr;
    const int size = BIO_nread0(buffers_.get(), &bytes);
    const ssize_t count = send(socket_.get(), bytes, static_cast<std::size_t>(size), MSG_NOSIGNAL);
    if (count < 0) {
      if (!must_wait()) shutdown(socket_.get(), SHUT_RDWR);
      return false;
    }
    BIO_nread(buffers_.get(), &bytes, static_cast<int>(count));
  }
  return true;
}

bool PairStream::receive() {
  char* bytes = nullptr;
  const int room = BIO_nwrite0(buffers_.get(), &bytes);
  if (room <= 0 || closed_) return false;
  const ssize_t count = recv(socket_.get(), bytes, static_cast<std::size_t>(room), 0);
  if (count > 0) {
    BIO_nwrite(buffers_.get(), &bytes, static_cast<int>(count));
  } else if (count == 0 || !must_wait()) {
    closed_ = true;
  }
  return count > 0;
}

std::size_t PairStream::read(std::span<char> to) {
  if (!fault_.empty()) return 0;
  std::size_t count = 0;
  ERR_clear_error();
  const int result = SSL_read_ex(session_.get(), to.data(), to.size(), &count);
  if (result != 1 && SSL_get_error(session_.get(), result) != SSL_ERROR_WANT_READ) {
    note_fault();
    flush();  // OpenSSL has written an alert, which tells the other end why.
  }
  return count;
}

bool PairStream::within_record() const { return std::string_view(SSL_rstate_string(session_.get())) == "RB"; }

void PairStream::note_fault() {
  fault_ = describe_tls_fault(ERR_get_error(), /*established=*/true);
  ERR_clear_error();
  closed_ = true;
}

}  // namespace moesaic::comm
