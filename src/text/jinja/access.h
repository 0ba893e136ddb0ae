#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// These functions look inside values, under the rules of Jinja's immutable sandbox. A missing member is
// undefined.
namespace moesaic::jinja {

// Evaluates `subject.name`: an attribute or a method, or else an item.
Value get_attribute(const Value& subject, std::string_view name);
// Evaluates `subject[key]`: an item, or else an attribute or a method.
Value get_item(const Value& subject, const Value& key);
// Evaluates `subject[start:stop:step]`, where any of the three may be None.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

// Returns an attribute or a method, but never an item.
std::optional<Value> find_attribute(const Value& subject, std::string_view name);
Value missing_attribute(const Value& subject, std::string_view name);

}  // namespace moesaic::jinja
