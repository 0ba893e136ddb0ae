#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// Looking inside values, under the rules of Jinja's immutable sandbox. What is missing is undefined.
namespace moesaic::jinja {

// `subject.name`: an attribute or a method, else an item.
Value get_attribute(const Value& subject, std::string_view name);
// `subject[key]`: an item, else an attribute or a method.
Value get_item(const Value& subject, const Value& key);
// `subject[start:stop:step]`, where any of the three may be None.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

// An attribute or a method, never an item.
std::optional<Value> find_attribute(const Value& subject, std::string_view name);
Value missing_attribute(const Value& subject, std::string_view name);

}  // namespace moesaic::jinja
