#pragma once

#include <functional>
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

// Whoever sets a key or a secret to nothing meant to give one, so there an empty variable is read.
enum class IfEmpty { Skip, Read };
// Gives the variable's value to `apply`, if it is set. An Error from there gets the variable's name in front.
void read(const char* name, const std::function<void(const std::string&)>& apply,
          IfEmpty if_empty = IfEmpty::Skip);

// Of all that are set, sorted.
std::vector<std::string> names();

}  // namespace moesaic::environment
