#pragma once

#include <string>
#include <string_view>

#include "core/json_view.h"
#include "server/responses/response_store.h"

namespace moesaic {

// Returns one page of /v1/responses/{id}/input_items. `query` has `after`, `limit` and `order`.
std::string list_input_items(std::string_view id, const StoredResponse& response, const JsonView& query);

}  // namespace moesaic
