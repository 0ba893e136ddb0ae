#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/rendering.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja::test {
namespace {

class Property : public testing::Test {
 protected:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::string pick(const std::vector<std::string>& choices) { return choices[below(choices.size())]; }

  std::string soup(const std::vector<std::string>& pieces, std::size_t max) {
    std::string out;
    for (std::size_t left = below(max + 1); left > 0; --left) out += pick(pieces);
    return out;
  }

  std::string text() { return soup({"a", "b", " ", "é", "😀", "\u3000", ",", "\t", "ß"}, 12); }

  // Returns whether it rendered. Any exception but Error fails the test.
  static bool renders_or_is_refused(const std::string& source) {
    try {
      EXPECT_TRUE(utf8::is_valid(render(source, {.steps = 20'000}))) << source;
      return true;
    } catch (const Error& error) {
      EXPECT_TRUE(utf8::is_valid(error.what())) << source;
      EXPECT_TRUE(std::string_view(error.what()).starts_with("chat template, line ")) << source;
      return false;
    }
  }

  std::string awkward_value() {
    return pick({"s",         "xs",
                 "d",         "users",
                 "u",         "none",
                 "true",      "0",
                 "1",         "-1",
                 "2",         "big",
                 "-big",      "2 ** 126 * -2",
                 "1e308",     "-0.5",
                 "1e999",     "'nan'|float",
                 "''",        "'é'",
                 "'l'",       "'age'",
                 "'map'",     "'odd'",
                 "s|safe",    "[]",
                 "{}",        "(1, 'a')",
                 "range(3)",  "xs|select",
                 "d.items()", "namespace()",
                 "range",     "(users|groupby('age'))[0][:1]"});
  }

  std::string awkward_arguments() {
    std::string out;
    for (std::size_t left = below(4); left > 0; --left) out += awkward_value() + ",";
    return "(" + out + ")";
  }

 private:
  std::mt19937 random_{2026};
};

TEST_F(Property, AnyRunOfTokensRendersOrIsRefused) {
  const std::vector<std::string> code = {"s",      "xs",   "1",     "0x",   "1e",  ".",  ",",    ":",
                                         "=",      "(",    ")",     "[",    "]",   "{",  "}",    "|",
                                         "~",      "-",    "*",     "'",    "'é'", "\\", " ",    " if ",
                                         " else ", " is ", " not ", " in ", "é",   "\n", "trim", "loop"};
  const std::vector<std::string> openings = {
      "{{",          "{{-",       "{#",        "{% if ",     "{%- for x in ", "{% set ",
      "{% macro m(", "{% call ",  "{% with ",  "{% filter ", "{% raw",        "{% else",
      "{% endif",    "{% endfor", "{% endraw", "{%+ break",  "é\r\n"};
  int rendered = 0;
  for (int round = 0; round < 4000; ++round) {
    std::string source;
    for (std::size_t left = 1 + below(2); left > 0; --left) {
      source += pick(openings) + soup(code, 4) + pick({"}}", "-}}", "%}", "-%}", "#}", ""});
    }
    rendered += renders_or_is_refused(source);
  }
  EXPECT_GT(rendered, 100);
}

TEST_F(Property, EveryBuiltinTakesOrRefusesAnyArguments) {
  const std::pair<std::string, std::span<const Builtin>> uses[] = {
      {"(%)|", text_filters()},   {"(%)|", number_filters()}, {"(%)|", collection_filters()},
      {"(%) is ", value_tests()}, {"s.", string_methods()},   {"d.", dict_methods()},
      {"xs.", list_methods()}};
  for (const auto& [pattern, builtins] : uses) {
    for (const Builtin& builtin : builtins) {
      if (!is_letter(builtin.name().front())) continue;
      for (int round = 0; round < 40; ++round) {
        const std::string subject = pattern[0] == '(' ? "(" + awkward_value() + pattern.substr(2) : pattern;
        renders_or_is_refused("{{ " + subject + std::string(builtin.name()) + awkward_arguments() + " }}");
      }
    }
  }
}

TEST_F(Property, EveryOperatorTakesOrRefusesAnyOperands) {
  for (int round = 0; round < 2000; ++round) {
    const std::string left = "(" + awkward_value() + ")", right = "(" + awkward_value() + ")";
    renders_or_is_refused("{{ " + left + pick({"+", "-", "*", "/", "//", "%", "**", "~", "<", "==", " in "}) +
                          right + " }}");
    renders_or_is_refused("{{ " + pick({"s", "xs"}) + "[" + left + pick({":", "::"}) + right + "] }}");
  }
}

TEST_F(Property, AnyFormatStringRendersOrIsRefused) {
  const std::vector<std::string> pieces = {"0",   "9",  ".",  "#", "-", "+", "<", "=", "é", ",", "*", "(a)",
                                           "[0]", "!r", "{}", "s", "d", "x", "c", "f", "g", "e", "%"};
  for (int round = 0; round < 1500; ++round) {
    renders_or_is_refused("{{ '%" + soup(pieces, 3) + "' % (" + awkward_value() + ") }}");
    renders_or_is_refused("{{ '{" + pick({"", ":"}) + soup(pieces, 3) + "}'.format" + awkward_arguments() +
                          " }}");
  }
}

TEST_F(Property, StringOperationsAgreeWithEachOther) {
  for (int round = 0; round < 200; ++round) {
    const std::string given = text();
    const std::string setup = fmt::format("{{% set t, n = '{}', {} - 14 %}}", given, below(28));
    for (const std::string identity :
         {"t[:n] + t[n:]", "t[::-1]|reverse", "t|list|join", "'é'.join(t.split('é'))",
          "'a'.join(t.rsplit('a', n))", "t.rpartition(',')|join", "t.replace('', '#').replace('#', '')"}) {
      EXPECT_EQ(render(setup + "{{ " + identity + " }}"), given) << setup << identity;
    }
    EXPECT_EQ(render(setup + "{{ t[n::3] == (t|list)[n::3]|join, t[:n:-2] == (t|list)[:n:-2]|join }}"),
              "(True, True)")
        << setup;
  }
}

TEST_F(Property, ReprIsALiteralOfTheSameValue) {
  for (int round = 0; round < 200; ++round) {
    const std::string value =
        fmt::format("['{}\\'\\x{:02x}\"', {}e-{}]", text(), below(256), below(1'000'000'000), below(30));
    EXPECT_EQ(render("{{ " + render("{{ " + value + " }}") + " == " + value + " }}"), "True") << value;
  }
}

}  // namespace
}  // namespace moesaic::jinja::test
