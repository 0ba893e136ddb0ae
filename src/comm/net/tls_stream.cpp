#include "comm/net/tls_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/arithmetic.h"
#include "core/error.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// A buffer has spare room for its records' headers and tags, a key update and an alert.
constexpr std::size_t kSpareBytes = 1024;
constexpr std::size_t kBufferBytes = 8 * kRecordBytes + kSpareBytes;
// AES-GCM must not encrypt more than about 2^24 records with one key, and OpenSSL does not count them.
constexpr std::size_t kRecordsPerKey = 1 << 16;
constexpr char kKeyIdentity[] = "moesaic";

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

std::string openssl_reason(unsigned long code) {
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "no reason given";
}

unsigned copy_key(SSL* session, unsigned char* to, unsigned room) {
  const auto& key = *static_cast<const std::string*>(SSL_get_app_data(session));
  if (key.size() > room) return 0;
  std::ranges::copy(key, to);
  return static_cast<unsigned>(key.size());
}

unsigned client_key(SSL* session, const char* /*hint*/, char* identity, unsigned identity_room,
                    unsigned char* key, unsigned key_room) {
  if (sizeof(kKeyIdentity) > identity_room) return 0;
  std::memcpy(identity, kKeyIdentity, sizeof(kKeyIdentity));
  return copy_key(session, key, key_room);
}

unsigned server_key(SSL* session, const char* /*identity*/, unsigned char* key, unsigned key_room) {
  return copy_key(session, key, key_room);
}

using TlsSettings = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

TlsSettings make_tls_settings() {
  TlsSettings owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const settings = owner.get();
  if (settings == nullptr || SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256") != 1) {
    fail("OpenSSL offers no TLS 1.3 with AES-GCM: {}", openssl_reason(ERR_get_error()));
  }
  SSL_CTX_clear_options(settings, SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_num_tickets(settings, 0);
  SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_psk_client_callback(settings, client_key);
  SSL_CTX_set_psk_server_callback(settings, server_key);
  return owner;
}

}  // namespace

std::string random_key() {
  unsigned char bytes[kKeyBytes];
  if (RAND_bytes(bytes, sizeof(bytes)) != 1) fail("OpenSSL has no random bytes");
  return {bytes, bytes + sizeof(bytes)};
}

struct TlsStream::State {
  void note_fault() {
    const unsigned long code = ERR_get_error();
    const int reason = ERR_GET_REASON(code);
    // Releases of OpenSSL answer a wrong key with one or the other of these alerts.
    wrong_key = !established &&
                (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
                 reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR);
    fault = fmt::format("{} (OpenSSL: {})",
                        established ? "bytes were altered on the way" : "the TLS handshake failed",
                        openssl_reason(code));
    ERR_clear_error();
    closed = true;
  }

  Descriptor socket;
  std::string key;
  std::unique_ptr<SSL, decltype(&SSL_free)> session{nullptr, SSL_free};
  std::unique_ptr<BIO, decltype(&BIO_free)> buffers{nullptr, BIO_free};  // the socket's side of a BIO pair
  std::size_t records = 0;                                               // written with the present key
  bool established = false;
  bool closed = false;
  bool wrong_key = false;
  std::string fault;
};

TlsStream::TlsStream(Descriptor socket, Role role, std::string key)
    : state_(std::make_unique<State>(State{std::move(socket), std::move(key)})) {
  static const TlsSettings settings = make_tls_settings();
  set_option(state_->socket, IPPROTO_TCP, TCP_NODELAY, 1);
  state_->session.reset(SSL_new(settings.get()));
  SSL* const session = state_->session.get();
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  if (session == nullptr || BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes) != 1)
    throw std::bad_alloc();
  state_->buffers.reset(outer);
  SSL_set_bio(session, inner, inner);
  SSL_set_app_data(session, &state_->key);
  if (role == Role::Server) {
    SSL_set_accept_state(session);
  } else {
    // No certificate is trusted, so a server cannot show one in place of the key.
    SSL_set_verify(session, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(session);
  }
}

TlsStream::TlsStream(TlsStream&&) noexcept = default;
TlsStream& TlsStream::operator=(TlsStream&&) noexcept = default;
TlsStream::~TlsStream() = default;

const Descriptor& TlsStream::socket() const { return state_->socket; }
bool TlsStream::established() const { return state_->established; }
bool TlsStream::closed() const { return state_->closed; }
const std::string& TlsStream::fault() const { return state_->fault; }
bool TlsStream::wrong_key() const { return state_->wrong_key; }
std::size_t TlsStream::unsent_bytes() const { return BIO_ctrl_pending(state_->buffers.get()); }

std::size_t TlsStream::write(std::string_view bytes) {
  SSL* const session = state_->session.get();
  const std::size_t room = kBufferBytes - unsent_bytes();
  if (!state_->established || !state_->fault.empty() || bytes.empty() || room <= kSpareBytes) return 0;
  if (state_->records >= kRecordsPerKey && SSL_key_update(session, SSL_KEY_UPDATE_NOT_REQUESTED) == 1)
    state_->records = 0;
  std::size_t written = 0;
  ERR_clear_error();  // the queue is the thread's, and may hold another connection's fault
  if (SSL_write_ex(session, bytes.data(), std::min(bytes.size(), room - kSpareBytes), &written) != 1)
    state_->note_fault();
  state_->records += ceil_div(written, kRecordBytes);
  return written;
}

bool TlsStream::flush() {
  while (unsent_bytes() > 0) {
    char* bytes = nullptr;
    const int size = BIO_nread0(state_->buffers.get(), &bytes);
    const ssize_t count = ::send(socket().get(), bytes, static_cast<std::size_t>(size), MSG_NOSIGNAL);
    if (count < 0) {
      if (!must_wait()) shutdown(socket().get(), SHUT_RDWR);
      return false;
    }
    BIO_nread(state_->buffers.get(), &bytes, static_cast<int>(count));
  }
  return true;
}

bool TlsStream::receive() {
  char* bytes = nullptr;
  const int room = BIO_nwrite0(state_->buffers.get(), &bytes);
  if (room <= 0 || state_->closed) return false;
  const ssize_t count = recv(socket().get(), bytes, static_cast<std::size_t>(room), 0);
  if (count > 0) {
    BIO_nwrite(state_->buffers.get(), &bytes, static_cast<int>(count));
  } else if (count == 0 || !must_wait()) {
    state_->closed = true;
  }
  return count > 0;
}

std::size_t TlsStream::read(std::span<char> to) {
  if (!state_->fault.empty()) return 0;
  SSL* const session = state_->session.get();
  std::size_t count = 0;
  ERR_clear_error();
  int result = 1;
  if (!state_->established) {
    result = SSL_do_handshake(session);
    state_->established = result == 1;
    flush();
  }
  if (state_->established) result = SSL_read_ex(session, to.data(), to.size(), &count);
  if (result != 1 && SSL_get_error(session, result) != SSL_ERROR_WANT_READ) {
    state_->note_fault();
    flush();  // OpenSSL has written an alert, which tells the other end why
  }
  return count;
}

bool TlsStream::within_record() const {
  return std::string_view(SSL_rstate_string(state_->session.get())) == "RB";
}

}  // namespace moesaic::comm
