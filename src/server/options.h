#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/log.h"
#include "generate/options.h"

namespace moesaic {

// Says which web pages may read replies. "*" in a list allows anything.
struct CorsOptions {
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_methods{"*"};
  std::vector<std::string> allowed_headers{"*"};
  bool allow_credentials = false;
};

// The files are PEM. A certificate turns TLS on, and any other field without one stops start-up.
struct TlsOptions {
  enum class ClientCertificate { None, Optional, Required };  // --ssl-cert-reqs 0, 1 and 2

  std::optional<std::string> certfile;
  std::optional<std::string> keyfile;  // If no file is given, the key is in `certfile`.
  std::optional<std::string> ca_certs;
  std::optional<std::string> ciphers;  // in OpenSSL's notation, for TLS 1.2
  ClientCertificate client_certificate = ClientCertificate::None;
};

// The front end's flags. Each field is the flag of the same name, unless it says otherwise.
struct ServerOptions {
  // Without a key, only this machine may connect unless --host says otherwise.
  std::string bound_host() const { return host.value_or(api_keys.empty() ? "127.0.0.1" : "0.0.0.0"); }

  std::optional<std::string> host;
  int port = 8000;
  std::string root_path;                  // empty, or like "/llm"
  std::vector<std::string> served_names;  // --served-model-name; the default is MODEL as it was typed
  std::vector<std::string> api_keys;      // --api-key, or else VLLM_API_KEY. Without any, no key is needed.
  std::vector<std::string> metrics_api_keys;  // --metrics-api-key: these open /metrics alone
  bool public_metrics = false;
  CorsOptions cors;
  TlsOptions tls;  // --ssl-*

  GeneratorOptions generator;

  std::optional<std::size_t> request_memory_bytes;   // The default is a fraction of the machine's memory.
  std::optional<std::size_t> responses_store_bytes;  // The default is a fraction of the requests' memory.
  std::optional<std::size_t> max_tokenize_tokens;

  bool enable_prompt_tokens_details = false;
  bool enable_force_include_usage = false;
  bool return_tokens_as_token_ids = false;
  bool enable_tokenizer_info_endpoint = false;
  bool enable_request_id_headers = false;
  bool serves_openapi = true;  // off with --disable-fastapi-docs

  std::optional<log::Level> log_level;
  bool access_log = true;  // off with --disable-uvicorn-access-log
  bool log_stats = true;   // off with --disable-log-stats: the periodic throughput line
  std::chrono::milliseconds log_stats_interval{10000};  // VLLM_LOG_STATS_INTERVAL, given in seconds
  // --shutdown-timeout: how long open requests may go on after SIGTERM or SIGINT.
  std::chrono::seconds shutdown_timeout{25};
  std::chrono::seconds sse_keep_alive_interval{15};  // With 0, an idle stream stays silent.
};

}  // namespace moesaic
