#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

// Values as Python prints them.
namespace moesaic::jinja {

// `str(value)`, except that Markup stays Markup.
Value stringify(const Value& value);
std::string repr(const Value& value);
// Markup, with HTML's special characters escaped unless the value was Markup already.
Value escape(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator;
  std::string key_separator;
};

// `json.dumps`.
std::string dump_json(const Value& value, const JsonStyle& style);

}  // namespace moesaic::jinja
