#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

// These functions read environment variables. An empty variable counts as unset.
namespace moesaic::environment {

// Returns the value of the first of `names` that is set.
std::optional<std::string> value(std::initializer_list<const char*> names);
// Returns whether that value is 1, on, yes or true, in any case.
bool switched_on(std::initializer_list<const char*> names);
// Throws an Error that names the variable if it is not a number from 0 up.
std::optional<double> seconds(const char* name);

// An empty key or secret is a mistake to report, so those variables are read even when empty.
enum class IfEmpty { Skip, Read };
// Gives the variable's value to `apply`, if it is set. An Error from `apply` gets the variable's name in
// front.
void read(const char* name, const std::function<void(const std::string&)>& apply,
          IfEmpty if_empty = IfEmpty::Skip);

// Returns the sorted names of all variables that are set.
std::vector<std::string> names();

}  // namespace moesaic::environment
