#include "server/anthropic/anthropic_error.h"

#include <nlohmann/json.hpp>
#include <string>

#include "core/json.h"

namespace moesaic {
namespace {

const char* anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 500: return "api_error";
    case 503: return "overloaded_error";
    default: return "invalid_request_error";
  }
}

}  // namespace

HttpResponse anthropic_error_reply(const ApiError& error) {
  // Anthropic's clients shorten their conversation when they see these words.
  const std::string message = std::string(error.is_too_long() ? "prompt is too long: " : "") + error.what();
  Json details = {{"type", anthropic_error_type(error.status())}, {"message", message}};
  // With this code, Anthropic's tool runner goes on by sending whole conversations.
  if (error.param() == "thread") details["details"] = {{"error_code", "thread_unsupported_request"}};
  return error.reply(to_text(Json{{"type", "error"}, {"error", details}}));
}

}  // namespace moesaic
