#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>

#include "core/json_view.h"
#include "generate/params.h"
#include "generate/text_model.h"

namespace moesaic {

// Reads the parameters that completions and chats spell alike. `max_tokens_field` must be a literal. Throws a
// JsonError for a value of the wrong type. The generation layer judges the rest.
GenerateParams read_sampling_fields(const JsonView& body, std::string_view max_tokens_field,
                                    const ModelInfo& info);

// The range lets the error for a wrong type say what is expected.
std::optional<int> read_integer(const JsonView& body, const IntegerRange& range);

// Returns how many elements of an array to read. One more than `limit` is enough to have the request refused.
inline std::size_t elements_to_read(const JsonView& array, std::size_t limit) {
  return std::min(array.size(), limit + 1);
}

}  // namespace moesaic
