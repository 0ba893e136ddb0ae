#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace moesaic::jinja {

enum class TokenKind { Text, OutputBegin, OutputEnd, TagBegin, TagEnd, Name, Symbol, String, Number, End };

struct Token {
  TokenKind kind;
  int line;
  std::string text;  // A string's escapes are already resolved.
  Value number;
};

// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`. Comments are dropped, raw blocks
// become text, and the last token is `End`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_at_line(int line, std::string_view reason);

}  // namespace moesaic::jinja
