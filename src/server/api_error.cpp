#include "server/api_error.h"

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/log.h"
#include "core/memory/memory_budget.h"

namespace moesaic {
namespace {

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

ApiError current_api_error() {
  try {
    throw;
  } catch (const ApiError& refusal) {
    return refusal;
  } catch (const Overloaded& refusal) {
    return ApiError(503, refusal.what());
  } catch (const Error& fault) {
    return ApiError(400, fault.what());
  } catch (const OverBudget& refusal) {
    return ApiError(refusal.fits_alone() ? 503 : 400, refusal.what());
  } catch (const std::bad_alloc&) {
    log::error("A request failed, as the process is out of memory");
    return ApiError(503, "the server is out of memory; try again later");
  } catch (const std::exception& fault) {
    return ApiError(500, fault.what());
  }
}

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
