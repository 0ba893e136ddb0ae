#include "server/http/cors.h"

#include <algorithm>

#include "server/api_error.h"

namespace moesaic {
namespace {

constexpr int kPreflightLifetimeSeconds = 600;

bool allows(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::any_of(
      list, [&](const std::string& entry) { return entry == "*" || equal_ignoring_case(entry, item); });
}

// `names` is separated by commas.
bool allows_headers(const CorsOptions& options, std::string_view names) {
  static const std::vector<std::string> kSafelisted{"Accept", "Accept-Language", "Content-Language",
                                                    "Content-Type"};
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find_first_of(", \t"));
    if (!name.empty() && !allows(kSafelisted, name) && !allows(options.allowed_headers, name)) return false;
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return true;
}

bool is_loopback(std::string_view origin) {
  constexpr std::string_view kAfterScheme = "://";
  const std::size_t scheme_end = origin.find(kAfterScheme);
  if (scheme_end == origin.npos) return false;
  const std::string_view authority = origin.substr(scheme_end + kAfterScheme.size());
  const std::string_view host = authority.substr(0, authority.find(':', authority.find(']') + 1));
  return host == "127.0.0.1" || host == "[::1]" || host == "localhost" || host.ends_with(".localhost");
}

HttpResponse refusal(std::string_view what, std::string_view flag) {
  return error_reply(ApiError(400, fmt::format("Disallowed CORS {}; see {}", what, flag)));
}

}  // namespace

HttpHeaders cors_headers(const CorsOptions& options, const HttpRequest& request) {
  const auto origin = request.header("Origin");
  if (!origin || !allows(options.allowed_origins, *origin)) return {};
  // Browsers do not take the wildcard together with credentials.
  if (allows(options.allowed_origins, "*") && !options.allow_credentials) {
    return {{"Access-Control-Allow-Origin", "*"}};
  }
  HttpHeaders headers{{"Access-Control-Allow-Origin", std::string(*origin)}, {"Vary", "Origin"}};
  if (options.allow_credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

std::optional<HttpResponse> cors_preflight(const CorsOptions& options, const HttpRequest& request) {
  const auto origin = request.header("Origin");
  const auto method = request.header("Access-Control-Request-Method");
  if (request.method != "OPTIONS" || !origin || !method) return std::nullopt;

  const std::string_view names = request.header("Access-Control-Request-Headers").value_or("");
  if (!allows(options.allowed_origins, *origin)) return refusal("origin", "--allowed-origins");
  if (!allows(options.allowed_methods, *method)) return refusal("method", "--allowed-methods");
  if (!allows_headers(options, names)) return refusal("headers", "--allowed-headers");

  HttpResponse allowed_reply{
      .headers = {{"Access-Control-Allow-Methods", std::string(*method)},
                  {"Access-Control-Max-Age", std::to_string(kPreflightLifetimeSeconds)}}};
  if (!names.empty()) allowed_reply.headers.emplace_back("Access-Control-Allow-Headers", names);
  return allowed_reply;
}

bool is_foreign_origin(const ServerOptions& options, const HttpRequest& request) {
  const auto origin = request.header("Origin");
  if (options.host || !options.api_keys.empty() || !origin) return false;
  return !is_loopback(*origin) && !allows(options.cors.allowed_origins, *origin);
}

}  // namespace moesaic
