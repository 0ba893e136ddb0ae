#include "comm/net/tls_session.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "core/arithmetic.h"
#include "core/error.h"

namespace moesaic::comm {
namespace {

static_assert(kTlsRecordBytes == SSL3_RT_MAX_PLAIN_LENGTH);
// AES-GCM must not encrypt more than about 2^24 records with one key, and OpenSSL does not count them.
constexpr std::size_t kRecordsPerKey = 1 << 16;
constexpr char kKeyIdentity[] = "moesaic";

std::string openssl_reason(unsigned long code) {
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "no reason given";
}

// The key gets a slot of its own in a session, since Asio owns whatever is in the usual one.
int key_slot() {
  static const int slot = SSL_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
  return slot;
}

unsigned copy_key(SSL* session, unsigned char* to, unsigned room) {
  const auto& key = *static_cast<const std::string*>(SSL_get_ex_data(session, key_slot()));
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

SSL_CTX* tls_settings() {
  static const TlsSettings settings = make_tls_settings();
  return settings.get();
}

}  // namespace

std::string random_key() {
  unsigned char bytes[kKeyBytes];
  if (RAND_bytes(bytes, sizeof(bytes)) != 1) fail("OpenSSL has no random bytes");
  return {bytes, bytes + sizeof(bytes)};
}

TlsSession::TlsSession(Role role, std::string key)
    : key_(std::make_unique<std::string>(std::move(key))), session_(SSL_new(tls_settings()), SSL_free) {
  if (!session_ || SSL_set_ex_data(get(), key_slot(), key_.get()) != 1) throw std::bad_alloc();
  // No certificate is trusted, so a server cannot show one in place of the key.
  if (role == Role::Client) SSL_set_verify(get(), SSL_VERIFY_PEER, nullptr);
}

void TlsSession::prepare_to_write(std::size_t bytes) {
  if (records_ >= kRecordsPerKey && SSL_key_update(get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1) records_ = 0;
  records_ += ceil_div(bytes, kTlsRecordBytes);
}

std::string describe_tls_fault(unsigned long code, bool established) {
  return fmt::format("{} (OpenSSL: {})",
                     established ? "bytes were altered on the way" : "the TLS handshake failed",
                     openssl_reason(code));
}

// Releases of OpenSSL answer a wrong key with one or the other of two alerts.
bool is_wrong_key(unsigned long handshake_code) {
  const int reason = ERR_GET_REASON(handshake_code);
  return reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
         reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
}

}  // namespace moesaic::comm
