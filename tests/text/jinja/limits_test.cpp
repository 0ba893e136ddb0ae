#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

using testing::HasSubstr;

std::string repeated(std::string_view text, std::size_t count) {
  std::string out;
  while (count-- > 0) out += text;
  return out;
}

// Sets `ns.x` to `start`, and then to `next` `count` times.
std::string iterated(const std::string& start, const std::string& next, int count) {
  return "{% set ns = namespace(x=" + start + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + next + " %}{% endfor %}";
}

TEST(Errors, NameTheLine) {
  EXPECT_EQ(error_of("a\r\n{# b\n #}\n{% if 1 + %}"),
            "chat template, line 4: expected an expression, got '%}'");
  EXPECT_EQ(error_of("{{ 'a\nb' }}\n{{ ? }}"), "chat template, line 3: unexpected character '?'");
  EXPECT_EQ(error_of("{% macro m() %}\n{{ u.a }}{% endmacro %}\n{{ m() }}"),
            "chat template, line 2: 'u' is undefined");
  EXPECT_THAT(error_of("{% macro m() %}\n{{ 1 }}{% endmacro %}\n{{ m() + 1 }}"), HasSubstr("line 3:"));
}

TEST(Errors, AreOneShortLine) {
  EXPECT_EQ(error_of("{{ raise_exception('a\\nb') }}"), "chat template, line 1: a b");
  EXPECT_EQ(error_of("{{ raise_exception('é' * 5000) }}"), "chat template, line 1: " + repeated("é", 1000));
}

TEST(Limits, SourceMustBeShortValidText) {
  EXPECT_THAT(error_of(std::string(kMaxSourceBytes + 1, 'a')), HasSubstr("size exceeded the limit"));
  EXPECT_THAT(error_of("a\xFF"), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(error_of("{{ '\\ud800' }}"), HasSubstr("U+D800 is not a character"));
}

TEST(Limits, BoundTheNestingOfSyntax) {
  for (const char* opening :
       {"(", "[", "{1:", "not ", "-", "f(", "xs[", "1 if 1 else ", "1|d(", "1 is eq ["}) {
    EXPECT_THAT(error_of("{{ " + repeated(opening, 5000) + "1 }}"), HasSubstr("nesting exceeded")) << opening;
  }
  EXPECT_THAT(error_of(repeated("{% if 1 %}", 5000)), HasSubstr("nesting exceeded"));
  EXPECT_THAT(error_of("{% set " + repeated("(", 5000)), HasSubstr("nesting exceeded"));
  for (const char* link : {"+1", "|abs", ".a", "()", "[0]", " or 1", " if 1"}) {
    EXPECT_THAT(error_of("{{ s" + repeated(link, 5000) + " }}"), HasSubstr("chained operations")) << link;
  }
  EXPECT_EQ(render("{{ 0" + repeated("+1", 300) + " }}"), "300");
}

TEST(Limits, BoundRecursion) {
  for (const char* source : {
           "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
           "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
           "{% macro m() %}{% call m() %}{% endcall %}{{ caller() }}{% endmacro %}{{ m() }}",
           "{% for x in xs recursive %}{{ loop(xs) }}{% endfor %}",
           "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}",
       }) {
    EXPECT_THAT(error_of(source), HasSubstr("recursion exceeded the limit")) << source;
  }
  EXPECT_EQ(
      render("{% macro m(n) %}{% if n %}{{ m(n - 1) }}{% else %}end{% endif %}{% endmacro %}{{ m(300) }}"),
      "end");
}

TEST(Limits, BoundTheNestingOfValues) {
  for (const char* next : {"[ns.x]", "{'a': ns.x}", "[1] + [ns.x]", "ns.x + [ns.x]"}) {
    EXPECT_THAT(error_of(iterated("[]", next, 1000)), HasSubstr("lists and dicts exceeded the limit"))
        << next;
  }
}

TEST(Limits, LongChainsOfObjectsAreFreedWithoutRecursion) {
  EXPECT_EQ(render(iterated("none", "namespace(x=ns.x)", 50'000)), "");
}

TEST(Limits, BoundSteps) {
  const std::string doubled = iterated("()", "(ns.x, ns.x)", 60);
  for (const std::string& source : {
           std::string("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}"),
           std::string("{% macro m(n) %}{{ n and m(n - 1) ~ m(n - 1) and '' }}{% endmacro %}{{ m(60) }}"),
           iterated("'a' * 50000", "ns.x if 'b' not in ns.x", 1000),
           doubled + "{{ ns.x == ns.x }}",
           doubled + "{{ ns.x in d }}",
           doubled + "{{ ns.x }}",
           doubled + "{{ ns.x|tojson }}",
       }) {
    EXPECT_THAT(error_of(source, {.steps = 50'000}), HasSubstr("limit of 50000 steps")) << source;
  }
}

TEST(Limits, BoundSizesBeforeAllocating) {
  for (const std::string expression :
       {"'ab' * big", "s.center(big)", "'%*s' % (big, s)", "'{:99999999999999999999}'.format(1)",
        "s|indent(big)", "xs|tojson(indent=big)", "'\\t'.expandtabs(big)"}) {
    EXPECT_THAT(error_of("{{ " + expression + " }}"), HasSubstr("a string or the output exceeded"))
        << expression;
  }
  for (const std::string expression : {"xs * big", "xs|slice(big)", "xs|batch(big, 0)"}) {
    EXPECT_THAT(error_of("{{ " + expression + " }}"), HasSubstr("a list exceeded")) << expression;
  }
  expect_errors({{"{{ range(big) }}", "a range exceeded"}});
  EXPECT_THAT(error_of("{{ 9 ** big }}"), HasSubstr("128 bits"));
  EXPECT_THAT(error_of("{{ '%.9999f' % 1 }}"), HasSubstr("a precision exceeded"));
  EXPECT_THAT(error_of("{{ ''.format(*range(5000)) }}"), HasSubstr("a call exceeded"));
  EXPECT_THAT(error_of("{{ strftime_now('%9999Y') }}"), HasSubstr("strftime_now() exceeded"));
}

TEST(Limits, BoundGrowth) {
  const Limits small{.string_bytes = 1000, .list_items = 100};
  EXPECT_THAT(error_of(iterated("s", "ns.x + ns.x", 99), small), HasSubstr("limit of 1000 bytes"));
  EXPECT_THAT(error_of(iterated("xs", "ns.x + ns.x", 99), small), HasSubstr("limit of 100 items"));
  EXPECT_THAT(error_of("{% for i in range(99) %}{{ s * 9 }}{% endfor %}", small),
              HasSubstr("limit of 1000 bytes"));
}

TEST(Limits, CountOnlyMemoryThatIsStillHeld) {
  const Limits small{.memory_bytes = 200'000};
  EXPECT_EQ(error_of(iterated("[]", "['a' * 1000]", 1000), small), "no error");
  EXPECT_THAT(error_of(iterated("[]", "ns.x + ['a' * 1000]", 1000), small), HasSubstr("bytes of memory"));
}

// Copying the whole value each time would take a hundred times these steps.
TEST(Limits, GatheringAndSlicingTakeLinearWork) {
  const Limits linear{.steps = 500'000};
  EXPECT_EQ(
      render("{% set piece = s * 50 %}" + iterated("''", "ns.x + piece ~ '.'", 10'000) + "{{ ns.x|length }}",
             linear),
      "3010000");
  EXPECT_EQ(render(iterated("[]", "ns.x + [d]", 10'000) + "{{ ns.x|length }}", linear), "10000");
  EXPECT_EQ(render(iterated("range(10000)", "ns.x[1:]", 9'999) + "{{ ns.x|list }}", linear), "[9999]");
}

}  // namespace
}  // namespace moesaic::jinja::test
