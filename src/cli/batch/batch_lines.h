#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "server/http/http.h"

// These functions read and write the JSON Lines of OpenAI's Batch API.
namespace moesaic {

struct BatchLine {
  std::size_t number = 0;  // from 1, with the blank lines counted
  std::string_view text;
};

// Returns the lines that are not blank. Throws an Error that opens with `name` if the text is not JSON Lines
// at all.
std::vector<BatchLine> split_batch(std::string_view text, std::string_view name);

// Returns the request that a line asks for, or throws an Error that names the field at fault. It sets
// `custom_id` as soon as it has read that.
HttpRequest read_batch_line(const BatchLine& line, Json& custom_id);

// Returns the output's row for the reply to a line, without a line break.
std::string batch_row(const BatchLine& line, const Json& custom_id, const HttpResponse& reply);

}  // namespace moesaic
