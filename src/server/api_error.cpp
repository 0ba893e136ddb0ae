#include "server/api_error.h"

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace moesaic {
namespace {

int status_of(RequestError::Kind kind) {
  switch (kind) {
    case RequestError::Kind::Invalid: return 400;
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
    : Error(error.what()), status_(status_of(error.kind())), param_(error.field()) {}

HttpResponse error_reply(const ApiError& error) {
  const Json details = {{"message", error.what()},
                        {"type", error_type(error.status())},
                        {"param", error.param().empty() ? Json() : Json(error.param())},
                        {"code", error.status()}};
  HttpResponse refusal{.status = error.status(), .body = to_text(Json{{"error", details}})};
  if (error.status() == 503) refusal.headers.emplace_back("Retry-After", "1");
  return refusal;
}

}  // namespace moesaic
