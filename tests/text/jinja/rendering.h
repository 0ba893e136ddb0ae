#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "text/jinja/limits.h"

namespace moesaic::jinja::test {

// Renders on 15 January 2026 at 09:30, with these variables, and `u` left undefined:
//   s = 'héllo😀'   xs = [3, 1, 2]   d = {'b': 1, 'a': 2}   big = 2 ** 64 - 1   f = 1e-07
//   users = [{'name': 'c', 'age': 3}, {'name': 'b', 'age': 1}, {'name': 'a', 'age': 3}]
std::string render(std::string_view source, const Limits& limits = {});
// Returns the message of the Error that rendering throws, or "no error".
std::string error_of(std::string_view source, const Limits& limits = {});

struct Case {
  std::string_view source;
  std::string_view expected;
};

// Each `expected` is what Jinja2 3.1.6 renders, set up as in transformers.
void expect_output(std::initializer_list<Case> cases);
// Jinja2 rejects each of these too. `expected` is a part of the message.
void expect_errors(std::initializer_list<Case> cases);

}  // namespace moesaic::jinja::test
