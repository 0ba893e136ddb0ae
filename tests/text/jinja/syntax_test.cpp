#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

TEST(Whitespace, RendersAsInJinja2) {
  expect_output({
      {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
      {"a  {%- if true -%}  \n b {%+ endif +%}\nc", "ab \nc"},
      {"x {% if true %} y {% endif %} z", "x  y  z"},
      {"  {# note #}\na\n  {{ 1 }}\n  {#- c -#}  b", "a\n  1b"},
      {"a\n  {%+ if true %}b{% endif %}\n\n", "a\n  b"},
      {"a\r\nb\rc{{ 'd\r\ne' }}\r\n", "a\nb\ncd\ne"},
      {"{% if true %}\n\u3000{% if true %}a{% endif %}{% endif %}", "a"},
      {"a {{- ' b ' -}}\n c {{+ 1 }}", "a b c 1"},
      {"{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb", "\n{{ a }} {% if %}\nb"},
      {"a {%- raw -%} b {%- endraw -%} c", "abc"},
      {"{ a } {{ {'a': {'b': 1}} }} }} %} #}", "{ a } {'a': {'b': 1}} }} %} #}"},
      {"{#-#} a {#+#}\nb", " a b"},
  });
}

TEST(Literals, RenderAsInJinja2) {
  expect_output({
      {"{{ 1_000, 0x1F, 0b11, 0o17, 1.5e3, 1e-2, 1E2, 1_0.2_5 }}",
       "(1000, 31, 3, 15, 1500.0, 0.01, 100.0, 10.25)"},
      {"{{ 1e15, 1e16, 0.0001, 0.00001, 1.0, -0.0, 0.1 + 0.2, 1e100, 123456789012345678.0 }}",
       "(1000000000000000.0, 1e+16, 0.0001, 1e-05, 1.0, -0.0, 0.30000000000000004, 1e+100, "
       "1.2345678901234568e+17)"},
      {R"({{ 'a' "b" '\x41\u00e9\101\U0001F600\q\'\\' }})", R"(abAéA😀\q'\)"},
      {R"({{ [none, true, False, 'it\'s', 'a"b\'', '\n\t\x01\xa0é\u200b😀'] }})",
       R"([None, True, False, "it's", 'a"b\'', '\n\t\x01\xa0é\u200b😀'])"},
      {"{{ (), (1,), (1, 2), [], {}, {1: 2, 'a': [3],} }}", "((), (1,), (1, 2), [], {}, {1: 2, 'a': [3]})"},
      {"{{ {1: 'a', 1.0: 'b', true: 'c', (1, 2): 'd', none: 'e'} }}", "{1: 'c', (1, 2): 'd', None: 'e'}"},
      {"{{ big, big + 1, -big, 2 ** 100, f }}",
       "(18446744073709551615, 18446744073709551616, -18446744073709551615, 1267650600228229401496703205376, "
       "1e-07)"},
      {"{{ range(3), range(1, 4)|list, range(5, 0, -2)|list, range(3, 1)|list, range(0, 10, 3)[-1] }}",
       "(range(0, 3), [1, 2, 3], [5, 3, 1], [], 9)"},
      {"{{ d.keys(), d.values(), d.items() }}",
       "(dict_keys(['b', 'a']), dict_values([1, 2]), dict_items([('b', 1), ('a', 2)]))"},
  });
}

TEST(Syntax, RejectsMalformedTemplates) {
  expect_errors({
      {"{% if true %}", "expected 'endif', but the template ends"},
      {"{% endif %}", "unexpected tag 'endif'"},
      {"{% for x in xs %}{% endif %}", "unexpected tag 'endif'"},
      {"{% break %}", "'break' outside a loop"},
      {"{% for x in xs %}{% macro m() %}{% continue %}{% endmacro %}{% endfor %}",
       "'continue' outside a loop"},
      {"{% include 'a' %}", "unexpected tag 'include'"},
      {"{% set true = 1 %}", "cannot assign to 'true'"},
      {"{{ }}", "expected an expression, got '}}'"},
      {"{{ 1 + }}", "expected an expression, got '}}'"},
      {"{{ (1 }}", "expected ')', got '}'"},
      {"{{ 'a }}", "a string is never closed"},
      {R"({{ '\u12' }})", R"(truncated \u escape in a string)"},
      {"{{ 1 ! 2 }}", "unexpected character '!'"},
      {"{{ 1", "expected '}}', but the template ends"},
      {"{# a", "missing end of comment tag"},
      {"{% raw %}a", "missing end of raw directive"},
  });
}

}  // namespace
}  // namespace moesaic::jinja::test
