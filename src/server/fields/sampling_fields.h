#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "core/json_view.h"
#include "generate/params.h"
#include "generate/text_model.h"
#include "server/protocol.h"

namespace moesaic {

// Reads the parameters that every protocol spells alike, which the reply's length is not. `stop_field` must
// be a literal. Throws a JsonError for a value of the wrong type. The generation layer judges the rest.
GenerateParams read_sampling_fields(const JsonView& body, const ModelInfo& info,
                                    std::string_view stop_field = "stop");

// Returns `prefix`, followed by the client's own id or else a random one.
std::string read_request_id(std::string_view prefix, const JsonView& body, HeaderId header_id);

// The range lets the error for a wrong type say what is expected.
std::optional<int> read_integer(const JsonView& body, const IntegerRange& range);

// Returns how many elements of an array to read. One more than `limit` is enough to have the request refused.
inline std::size_t elements_to_read(const JsonView& array, std::size_t limit) {
  return std::min(array.size(), limit + 1);
}

}  // namespace moesaic
