#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "core/json.h"

// These functions read the value of a keyword, and throw an Error that names the keyword if the value is of
// the wrong type.
namespace moesaic::schema {

// Clients write null for a keyword that they leave unset, so null counts as absent.
const Json* keyword(const Json& schema, const char* name);
[[noreturn]] void malformed(std::string_view name, std::string_view what);

const std::string& text_in(const Json& value, std::string_view name);
std::string number_in(const Json& value, std::string_view name);
const Json::array_t& list_in(const Json& value, std::string_view name);
// These two functions take the schema, which may lack the keyword.
const Json::object_t& table_in(const Json& schema, const char* name);
std::optional<std::int64_t> count_in(const Json& schema, const char* name);

}  // namespace moesaic::schema
