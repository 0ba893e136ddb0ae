#include "server/http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <new>
#include <string>
#include <string_view>
#include <system_error>

#include "core/error.h"

namespace moesaic {
namespace {

// `result` is OpenSSL's, for which 1 is success.
void check(long result, std::string_view flag, std::string_view value, std::string_view wanted) {
  if (result == 1) return;
  const unsigned long fault = ERR_get_error();
  ERR_clear_error();
  const char* const reason = ERR_reason_error_string(fault);
  if (ERR_SYSTEM_ERROR(fault)) {
    fail("{} {}: {}", flag, value, std::generic_category().message(ERR_GET_REASON(fault)));
  }
  fail("{} {}: expected {} ({})", flag, value, wanted, reason ? reason : "no reason given");
}

void load_identity(SSL_CTX* context, const TlsOptions& options) {
  // OpenSSL would otherwise wait for a pass phrase from the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const std::string& certfile = *options.certfile;
  check(SSL_CTX_use_certificate_chain_file(context, certfile.c_str()), "--ssl-certfile", certfile,
        "a PEM certificate");

  const std::string keyfile = options.keyfile.value_or(certfile);
  const bool usable = SSL_CTX_use_PrivateKey_file(context, keyfile.c_str(), SSL_FILETYPE_PEM) == 1 &&
                      SSL_CTX_check_private_key(context) == 1;
  check(usable, options.keyfile ? "--ssl-keyfile" : "without --ssl-keyfile, --ssl-certfile", keyfile,
        "the certificate's PEM key, without a pass phrase");
}

void set_client_checks(SSL_CTX* context, const TlsOptions& options) {
  using enum TlsOptions::ClientCertificate;
  if (options.ca_certs) {
    check(SSL_CTX_load_verify_file(context, options.ca_certs->c_str()), "--ssl-ca-certs", *options.ca_certs,
          "PEM certificates");
  }
  if (options.client_certificate == None) return;
  if (!options.ca_certs) fail("--ssl-cert-reqs needs --ssl-ca-certs to check clients against");
  SSL_CTX_set_verify(
      context,
      SSL_VERIFY_PEER | (options.client_certificate == Required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
      nullptr);
  // Without a name for its sessions, a server that checks clients fails those that resume one.
  constexpr unsigned char kSessionName[] = "moesaic";
  SSL_CTX_set_session_id_context(context, kSessionName, sizeof kSessionName);
}

}  // namespace

std::optional<TlsContext> TlsContext::load(const TlsOptions& options) {
  if (!options.certfile) {
    if (options.keyfile) fail("--ssl-keyfile needs --ssl-certfile");
    if (options.ca_certs) fail("--ssl-ca-certs needs --ssl-certfile");
    if (options.ciphers) fail("--ssl-ciphers needs --ssl-certfile");
    if (options.client_certificate != TlsOptions::ClientCertificate::None) {
      fail("--ssl-cert-reqs needs --ssl-certfile");
    }
    return std::nullopt;
  }

  TlsContext tls;
  tls.context_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const context = tls.context_.get();
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  if (options.ciphers) {
    check(SSL_CTX_set_cipher_list(context, options.ciphers->c_str()), "--ssl-ciphers", *options.ciphers,
          "a list of ciphers");
  }
  load_identity(context, options);
  set_client_checks(context, options);
  return tls;
}

SSL* TlsContext::new_session() const {
  SSL* const session = SSL_new(context_.get());
  if (session == nullptr) throw std::bad_alloc();
  SSL_set_accept_state(session);
  return session;
}

}  // namespace moesaic
