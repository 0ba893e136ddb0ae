#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

// These functions print values as Python does.
namespace moesaic::jinja {

// Returns `str(value)`, except that Markup stays Markup.
Value stringify(const Value& value);
std::string repr(const Value& value);
// Returns Markup, with HTML's special characters escaped unless the value was Markup already.
Value escape(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator;
  std::string key_separator;
};

// Returns what `json.dumps` would.
std::string dump_json(const Value& value, const JsonStyle& style);

}  // namespace moesaic::jinja
