#pragma once

#include <string>
#include <string_view>
#include <vector>

// openapi.json describes the HTTP API. It is also the one list of the request fields that have an effect.
namespace moesaic {

// The build writes this function from openapi.json.
std::string_view openapi_text();

struct KnownField {
  std::string name;
  std::vector<KnownField> members;  // The list is empty unless the field is an object with fixed keys.
};
using KnownFields = std::vector<KnownField>;

// Returns the fields of the body that is posted to `route`, which must be a route that takes one.
const KnownFields& request_fields(std::string_view route);

}  // namespace moesaic
