#include "generate/request_error.h"

#include "core/json_view.h"
#include "core/log.h"
#include "core/memory/memory_budget.h"

namespace moesaic {

void reject_field(std::string_view path, std::string_view problem) {
  throw RequestError(RequestError::Kind::Invalid, fmt::format("`{}` {}", path, problem),
                     top_level_field(path));
}

RequestError current_request_error() {
  using enum RequestError::Kind;
  try {
    throw;
  } catch (const RequestError& error) {
    return error;
  } catch (const JsonError& error) {
    return {Invalid, error.what(), top_level_field(error.path())};
  } catch (const Overloaded& error) {
    return {Unavailable, error.what()};
  } catch (const Error& error) {
    return {Invalid, error.what()};
  } catch (const OverBudget& error) {
    return {error.fits_alone() ? Unavailable : Invalid, error.what()};
  } catch (const std::bad_alloc&) {
    log::error("A request failed, as the process is out of memory");
    return {Unavailable, "the server is out of memory; try again later"};
  } catch (const std::exception& error) {
    return {Internal, error.what()};
  }
}

void log_refusal(const RequestError& error) {
  if (!error.field().empty()) log::info("Refused a request for its `{}`", error.field());
  if (error.kind() == RequestError::Kind::Internal)
    log::error("A request failed: {:?}", std::string_view(error.what()));
}

}  // namespace moesaic
