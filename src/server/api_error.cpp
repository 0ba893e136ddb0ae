#include "server/api_error.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/json.h"

namespace moesaic {
namespace {

int status_of(RequestError::Kind kind) {
  switch (kind) {
    case RequestError::Kind::Invalid:
    case RequestError::Kind::TooLong: return 400;
    case RequestError::Kind::NotFound: return 404;
    case RequestError::Kind::Unavailable: return 503;
    case RequestError::Kind::Internal: break;
  }
  return 500;
}

const char* error_type(int status) {
  switch (status) {
    case 403: return "PermissionDeniedError";
    case 404: return "NotFoundError";
    case 500: return "InternalServerError";
    case 503: return "ServiceUnavailableError";
    default: return "BadRequestError";
  }
}

}  // namespace

ApiError::ApiError(const RequestError& error)
    : Error(error.what()),
      status_(status_of(error.kind())),
      param_(error.field()),
      is_too_long_(error.kind() == RequestError::Kind::TooLong) {}

HttpResponse ApiError::reply(std::string body) const {
  HttpResponse refusal{.status = status_, .body = std::move(body)};
  if (status_ == 401) refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status_ == 503) refusal.headers.emplace_back("Retry-After", "1");
  return refusal;
}

HttpResponse error_reply(const ApiError& error) {
  // In vLLM this error alone is a plain string.
  if (error.status() == 401) return error.reply(R"({"error":"Unauthorized"})");
  const Json details = {{"message", error.what()},
                        {"type", error_type(error.status())},
                        {"param", error.param().empty() ? Json() : Json(error.param())},
                        {"code", error.status()}};
  return error.reply(to_text(Json{{"error", details}}));
}

}  // namespace moesaic
