#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

// Environment variables. An empty one counts as unset.
namespace moesaic::environment {

// The value of the first of these that is set.
std::optional<std::string> value(std::initializer_list<const char*> names);
// Whether that value is 1, on, yes or true, in any case.
bool switched_on(std::initializer_list<const char*> names);
// Throws an Error that names the variable if it is not a number from 0 up.
std::optional<double> seconds(const char* name);

// Unlike the rest, this counts an empty variable.
bool is_defined(const char* name);

// Of all that are set, sorted.
std::vector<std::string> names();

}  // namespace moesaic::environment
