#include "server/api_error.h"

#include "core/log.h"
#include "core/memory/memory_budget.h"

namespace moesaic {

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

}  // namespace moesaic
