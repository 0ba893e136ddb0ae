#include "flags/tables/server_flags.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cctype>
#include <limits>
#include <memory>

#include "core/environment.h"
#include "core/error.h"
#include "core/json_view.h"
#include "core/log.h"
#include "core/text.h"
#include "flags/parser/flag_values.h"
#include "program/sampling.h"
#include "text/parsers/parser_names.h"

namespace moesaic {
namespace {

constexpr int kSecondsInADay = 86400;

// Unlike parse_optional(), this does not take an empty value for none: an unset variable in a script must not
// turn TLS off.
std::optional<std::string> parse_unless_none(FlagText text) {
  return text == "None" ? std::nullopt : std::optional(text);
}

Flag text_flag(const char* name, const char* value_name, const char* help,
               std::optional<std::string>& target) {
  return {name, value_name, help, [&target](FlagText text) { target = parse_unless_none(text); }};
}

Flag cors_list(const char* name, const char* what, std::vector<std::string>& target) {
  return {name, "JSON",
          fmt::format(R"(CORS: a list of the {} that web pages may use (default: ["*"]))", what),
          [&target](FlagText text) { target = parse_json_strings(text); }, Flag::Form::JsonText};
}

// A script whose variable is unset gives an empty key, as does a key in YAML that begins with # or &. A
// header cannot carry white space at its ends, so that is dropped.
std::string parse_key(std::string_view text) {
  const std::string_view key = trim(text);
  if (key.empty()) fail("the key is empty; give one, in quotes if it is in YAML, or leave the setting out");
  return std::string(key);
}

Flag key_flag(const char* name, const char* help, std::vector<std::string>& keys) {
  return {name, "KEY", help, [&keys](FlagText text) { keys.push_back(parse_key(text)); }, Flag::Form::List,
          true};
}

int parse_max_logprobs(FlagText text) {
  const int count = parse_integer(text, -1);
  if (count >= 0 && count <= kMaxTopLogprobs) return count;
  log::warning("--max-logprobs {} has no effect above {}: a request for more is refused", count,
               kMaxTopLogprobs);
  return kMaxTopLogprobs;
}

std::string parse_root_path(FlagText text) {
  std::string path = parse_optional(text).value_or("");
  while (path.ends_with('/')) path.pop_back();
  if (!path.empty() && !path.starts_with('/')) fail("the path must start with a slash");
  return path;
}

void apply_structured_outputs(FlagText text, GeneratorOptions& options) {
  const JsonView config = JsonView::parse(text, "the value");
  for (const std::string& key : config.keys()) {
    if (key == "reasoning_parser") {
      if (!options.reasoning_parser)
        options.reasoning_parser = parse_optional(config[key].string().value_or(""));
    } else if (key == "backend" || key == "disable_fallback") {
      report_no_effect("--structured-outputs-config key " + key, "XGrammar is the only back end");
    } else if (config[key] && !config[key].is_one_of(R"([false, ""])")) {
      config[key].reject("is not supported");
    }
  }
}

constexpr std::string_view kEfforts = "none|minimal|low|medium|high|xhigh|max";

void apply_effort_map(FlagText text, GeneratorOptions& options) {
  const JsonView efforts = JsonView::parse(text, "the value");
  for (const std::string& effort : efforts.keys()) {
    parse_choice(effort, kEfforts);
    options.reasoning_effort_map[effort] = efforts[effort].required_string();
  }
}

FlagGroup listener_flags(ServerOptions& options) {
  return {"Server",
          {
              {"--host", "ADDRESS",
               "Where to listen (default: 127.0.0.1 without a key, and with one 0.0.0.0, every interface)",
               [&](FlagText text) { options.host = parse_optional(text); }},
              {"--port", "N", fmt::format("0 picks a free port (default: {})", options.port),
               [&](FlagText text) { options.port = parse_integer(text, 0, 65535); }},
              {"--root-path", "PATH", "A proxy's prefix; every route answers both with it and without",
               [&](FlagText text) { options.root_path = parse_root_path(text); }},
              {"--served-model-name", "NAME",
               "Names that requests may use; replies carry the first (default: MODEL)",
               [&](FlagText text) { options.served_names.push_back(text); }, Flag::Form::List},
              {"--shutdown-timeout", "SECONDS",
               fmt::format("How long open requests may go on after SIGTERM (default: {})",
                           options.shutdown_timeout.count()),
               [&](FlagText text) {
                 options.shutdown_timeout = std::chrono::seconds(parse_integer(text, 0, kSecondsInADay));
               }},
              {"--sse-keep-alive-interval", "SECONDS",
               fmt::format(
                   "Send a keep-alive on a stream that has been idle this long; 0 sends none (default: {})",
                   options.sse_keep_alive_interval.count()),
               [&](FlagText text) {
                 options.sse_keep_alive_interval = std::chrono::seconds(parse_integer(text, 0));
               }},
              inverse_toggle("--disable-fastapi-docs", "Do not serve /openapi.json", options.serves_openapi),
          }};
}

FlagGroup access_flags(ServerOptions& options) {
  TlsOptions& tls = options.tls;
  const auto origins = std::make_shared<std::optional<std::vector<std::string>>>();
  return {
      "Access",
      {
          key_flag("--api-key",
                   "Requests must bear one of these, but for /health, /ping and the page's files (default: "
                   "VLLM_API_KEY)",
                   options.api_keys),
          key_flag("--metrics-api-key",
                   "These open /metrics and nothing else (default: MOESAIC_METRICS_API_KEY)",
                   options.metrics_api_keys),
          toggle("--public-metrics", "Serve /metrics without a key", options.public_metrics),
          text_flag("--ssl-certfile", "FILE", "Serve HTTPS with this PEM certificate chain", tls.certfile),
          text_flag("--ssl-keyfile", "FILE", "Its private key (default: in the same file)", tls.keyfile),
          text_flag("--ssl-ca-certs", "FILE", "The authorities that sign clients' certificates",
                    tls.ca_certs),
          {"--ssl-cert-reqs", "0|1|2",
           "A client's certificate is not asked for, optional or required (default: 0)",
           [&](FlagText text) {
             tls.client_certificate = static_cast<TlsOptions::ClientCertificate>(parse_choice(text, "0|1|2"));
           }},
          text_flag("--ssl-ciphers", "LIST", "For TLS 1.2, in OpenSSL's notation", tls.ciphers),
          {"--allowed-origins", "JSON",
           R"(CORS: a list of the origins whose pages may call the server (default: none without a key, and ["*"] with one))",
           [origins](FlagText text) { *origins = parse_json_strings(text); }, Flag::Form::JsonText},
          cors_list("--allowed-methods", "methods", options.cors.allowed_methods),
          cors_list("--allowed-headers", "headers", options.cors.allowed_headers),
          toggle("--allow-credentials", "CORS: let web pages send credentials",
                 options.cors.allow_credentials),
      },
      [origins, &options] {
        for (const auto& [name, keys] : {std::pair{"VLLM_API_KEY", &options.api_keys},
                                         std::pair{"MOESAIC_METRICS_API_KEY", &options.metrics_api_keys}}) {
          const auto add = [list = keys](FlagText text) { list->push_back(parse_key(text)); };
          if (keys->empty()) environment::read(name, add, environment::IfEmpty::Read);
        }
        if (!options.api_keys.empty()) options.cors.allowed_origins = {"*"};
        if (*origins) options.cors.allowed_origins = **origins;
      }};
}

// As in vLLM, 0 or less asks for no limit of its own. The limit on any prompt, 8,388,608 tokens, still holds.
std::size_t parse_tokenize_limit(FlagText text) {
  const int limit = parse_integer(text, std::numeric_limits<int>::min());
  return limit > 0 ? static_cast<std::size_t>(limit) : SIZE_MAX;
}

std::size_t parse_request_memory(FlagText text) {
  constexpr std::int64_t kMinBytes = 16 << 20;
  const std::int64_t bytes = parse_size(text);
  if (bytes < kMinBytes) fail("expected at least 16M");
  return static_cast<std::size_t>(bytes);
}

FlagGroup limit_flags(ServerOptions& options, EngineOptions& engine) {
  const auto count = [](std::optional<std::size_t>& target) {
    return [&target](FlagText text) {
      if (parse_optional(text)) target = static_cast<std::size_t>(text == "0" ? 0 : parse_size(text));
    };
  };
  const auto limit_tokenizing = [&options](FlagText text) {
    if (parse_optional(text)) options.max_tokenize_tokens = parse_tokenize_limit(text);
  };
  return {
      "Limits",
      {
          {"--request-memory-bytes", "SIZE",
           "The memory that all requests share (default: an eighth of the machine's, from 256M to 2G)",
           [&](FlagText text) {
             engine.request_memory_bytes = options.request_memory_bytes = parse_request_memory(text);
           }},
          {"--responses-store-bytes", "SIZE",
           "The memory for stored responses; 0 stores none (default: a quarter of --request-memory-bytes)",
           count(options.responses_store_bytes)},
          {"--max-num-queued-reqs", "N",
           "Maximum number of choices that may be running or waiting; more get a 503",
           count(options.generator.max_num_queued_reqs)},
          {"--max-num-queued-tokens", "SIZE",
           "While this many prompt tokens await their first reply token, requests get a 503",
           count(options.generator.max_num_queued_tokens)},
          {"--max-tokenize-tokens", "N",
           "Maximum number of tokens for /tokenize and /detokenize (default: VLLM_MAX_TOKENIZE_TOKENS, "
           "or 8M)",
           limit_tokenizing},
      },
      [&options, &engine, limit_tokenizing] {
        if (!options.max_tokenize_tokens) environment::read("VLLM_MAX_TOKENIZE_TOKENS", limit_tokenizing);
        // An operator who has turned vLLM's store off does not expect conversations to be kept.
        constexpr const char* kStore = "VLLM_ENABLE_RESPONSES_API_STORE";
        if (!options.responses_store_bytes && environment::value({kStore}) &&
            !environment::switched_on({kStore}))
          options.responses_store_bytes = 0;
        engine.responses_store_bytes = options.responses_store_bytes;
      }};
}

FlagGroup chat_flags(GeneratorOptions& options) {
  return {
      "Reasoning and tools",
      {
          {"--reasoning-parser", "NAME",
           fmt::format("Separate a reply's reasoning from its content: {}", reasoning_parser_names()),
           [&](FlagText text) {
             if (!boost::iequals(text, "none")) options.reasoning_parser = parse_optional(text);
           }},
          {"--tool-call-parser", "NAME",
           fmt::format("The format of the model's tool calls: {}", tool_parser_names()),
           [&](FlagText text) { options.tool_call_parser = parse_optional(text); }},
          toggle("--enable-auto-tool-choice", "Let the model choose whether to call a tool; needs a parser",
                 options.enable_auto_tool_choice),
          {"--tool-strict-level", "LEVEL",
           "Hold calls to a grammar: auto (if a tool is strict), function (markup and names) or parameter "
           "(arguments too)",
           [&](FlagText text) {
             const int level = parse_choice(parse_optional(text).value_or("auto"), "auto|function|parameter");
             options.tool_strict_level = static_cast<ToolStrictLevel>(level);
           }},
          toggle("--exclude-tools-when-tool-choice-none", "Keep the tools out of the prompt in that case",
                 options.exclude_tools_when_tool_choice_none),
          {"--structured-outputs-config", "JSON", "Its key reasoning_parser stands for --reasoning-parser",
           [&](FlagText text) { apply_structured_outputs(text, options); }, Flag::Form::JsonText},
          {"--default-chat-template-kwargs", "JSON", "Variables for the chat template; a request's own win",
           [&](FlagText text) { options.default_chat_template_kwargs = parse_json_object(text); },
           Flag::Form::JsonText},
          {"--reasoning-effort-map", "JSON",
           R"(Replace a request's effort with a word that the chat template knows, as in {"xhigh": "max"})",
           [&](FlagText text) { apply_effort_map(text, options); }, Flag::Form::JsonText},
          {"--anthropic-disabled-thinking-effort", "EFFORT",
           "The effort of a Messages request that turns thinking off (default: auto, which is low for "
           "gpt-oss and otherwise none)",
           [&](FlagText text) {
             if (parse_choice(text, fmt::format("auto|{}", kEfforts)) > 0)
               options.anthropic_disabled_thinking_effort = text;
           }},
          toggle("--trust-request-chat-template", "Let a request bring its own chat template",
                 options.trust_request_chat_template),
          toggle("--parse-control-tokens",
                 "Let control tokens that messages spell become those tokens, as in vLLM",
                 options.parse_control_tokens),
      }};
}

FlagGroup reply_flags(ServerOptions& options) {
  return {"Replies",
          {
              {"--response-role", "NAME",
               fmt::format("The role of chat replies (default: {})", options.generator.response_role),
               [&](FlagText text) { options.generator.response_role = text; }},
              {"--max-logprobs", "N",
               fmt::format(
                   "Maximum number of logprobs that a request may ask for each token, up to {} (default: {})",
                   kMaxTopLogprobs, options.generator.max_logprobs),
               [&](FlagText text) { options.generator.max_logprobs = parse_max_logprobs(text); }},
              toggle("--enable-prompt-tokens-details", "Report cached tokens in the usage",
                     options.enable_prompt_tokens_details),
              toggle("--enable-force-include-usage", "Put the usage in every stream",
                     options.enable_force_include_usage),
              toggle("--return-tokens-as-token-ids", "Write the tokens of logprobs as token_id:N",
                     options.return_tokens_as_token_ids),
              toggle("--enable-request-id-headers", "Send an X-Request-Id header",
                     options.enable_request_id_headers),
              toggle("--enable-tokenizer-info-endpoint", "Serve /tokenizer_info",
                     options.enable_tokenizer_info_endpoint),
          }};
}

void read_stats_interval(ServerOptions& options) {
  const double seconds = environment::seconds("VLLM_LOG_STATS_INTERVAL").value_or(0);
  if (seconds == 0) return;
  options.log_stats_interval = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min<double>(seconds, kSecondsInADay)));
}

log::Level parse_log_level(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  parse_choice(text, "CRITICAL|ERROR|WARNING|INFO|DEBUG|NOTSET");
  if (text == "CRITICAL" || text == "ERROR") return log::Level::Error;
  return text == "WARNING" ? log::Level::Warning : log::Level::Info;
}

FlagGroup log_flags(ServerOptions& options) {
  const auto set_level = [&options](FlagText text) { options.log_level = parse_log_level(text); };
  return {
      "Logs",
      {
          {"--log-level", "LEVEL",
           "INFO, WARNING or ERROR; DEBUG is INFO, and CRITICAL is ERROR (default: VLLM_LOGGING_LEVEL, or "
           "INFO)",
           set_level},
          toggle("--enable-log-requests", "Log each request's prompt and settings",
                 options.generator.log_requests),
          {"--disable-log-requests", "", "Do not, which is the default",
           [&](FlagText) { options.generator.log_requests = false; }},
          {"--max-log-len", "N", "How much of such a prompt to log (default: all)",
           [&](FlagText text) {
             if (parse_optional(text)) options.generator.max_log_len = parse_integer(text, 0);
           }},
          inverse_toggle("--disable-log-stats", "Do not log the throughput periodically", options.log_stats),
          inverse_toggle("--disable-uvicorn-access-log", "Do not log a line for each HTTP request",
                         options.access_log),
          {"--uvicorn-log-level", "LEVEL", "warning, error and critical do the same (default: info)",
           [&](FlagText text) {
             constexpr int kInfo = 2;
             options.access_log &= parse_choice(text, "trace|debug|info|warning|error|critical") <= kInfo;
           }},
      },
      [&options, set_level] {
        read_stats_interval(options);
        if (!options.log_level) environment::read("VLLM_LOGGING_LEVEL", set_level);
      }};
}

}  // namespace

std::vector<FlagGroup> server_flags(ServerOptions& options, EngineOptions& engine, Serving serving) {
  const auto http_only = [serving](FlagGroup group) {
    if (serving == Serving::Http) return group;
    group.verdict = FlagGroup::Verdict::NoEffect;
    group.finish = nullptr;
    for (Flag& flag : group.flags) flag.help = "the library opens no port, and logs no requests";
    return group;
  };
  return {http_only(listener_flags(options)),
          http_only(access_flags(options)),
          http_only(limit_flags(options, engine)),
          chat_flags(options.generator),
          reply_flags(options),
          http_only(log_flags(options))};
}

}  // namespace moesaic
