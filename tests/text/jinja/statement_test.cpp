#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

TEST(Loops, RenderAsInJinja2) {
  expect_output({
      {"{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
       "loop.length }}{% endfor %}",
       "(1, 0, 3, 2, True, False, 3)(2, 1, 2, 1, False, False, 3)(3, 2, 1, 0, False, True, 3)"},
      {"{% for x in xs %}{{ loop.previtem }}<{{ x }}>{{ loop.nextitem }}{{ loop.cycle('a', 'b') }} {% endfor "
       "%}",
       "<3>1a 3<1>2b 1<2>a "},
      {"{% for x in range(9) if x is odd %}{{ x }}/{{ loop.length }}{{ ',' if not loop.last }}{% endfor %}",
       "1/4,3/4,5/4,7/4"},
      {"{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}", "TrueFalseTrue"},
      {"{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}{% for c in "
       "s %}{{ c }}.{% endfor %}",
       "b=1a=2bah.é.l.l.o.😀."},
      {"{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for x in 1, 2 %}{{ x }}{% endfor %}",
       "(1, 'x', 'y')12"},
      {"{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}{{ x }}{% "
       "endfor %}",
       "02"},
      {"{% for x in xs %}{% break %}{% else %}else{% endfor %}", "else"},
      {"{% for x in xs if x > 5 %}a{% else %}none{% endfor %}", "none"},
      {"{% set ns = namespace(done=false) %}{% for x in xs if not ns.done %}{{ x }}{% set ns.done = x == 1 "
       "%}{% endfor %}",
       "31"},
      {"{% for x in [1, [2, [3]], 4] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% "
       "endfor %}",
       "(1, 1)(2, 2)(3, 3)(4, 1)"},
      {"{% for a in 'ab' %}{% set outer = loop %}{% for b in 'c' %}{{ outer.index }}{{ loop.index }}{% "
       "endfor %}{% endfor %}",
       "1121"},
  });
}

TEST(Loops, RejectMisuse) {
  expect_errors({
      {"{% for a, b in [(1, 2, 3)] %}{% endfor %}", "expected 2 values to unpack, got 3"},
      {"{% for x in none %}{% endfor %}", "'NoneType' object is not iterable"},
      {"{% for x in xs %}{{ loop(x) }}{% endfor %}", "the loop must be marked 'recursive' to be called"},
  });
}

TEST(Scopes, RenderAsInJinja2) {
  expect_output({
      {"{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
       "0301020"},
      {"{% if true %}{% set a = 1 %}{% endif %}{{ a }}{% set s = s[:1] %}{{ s }}", "1h"},
      {"{% set a, b = 1, 2 %}{% set a, b = b, a %}{{ a, b }}", "(2, 1)"},
      {"{% set ns = namespace({'a': 1}, b=2) %}{% set ns.a, ns.c = 3, 4 %}{{ ns, ns['a'], ns.z is defined }}",
       "(<Namespace {'a': 3, 'b': 2, 'c': 4}>, 3, False)"},
      {"{% set a %}x{% set b = 1 %}{{ b }}{% endset %}{{ a, b is defined }}{% set c | upper | replace('Y', "
       "'z') %}xy{% endset %}{{ c }}",
       "('x1', False)Xz"},
      {"{% set a = 1 %}{% with a = 2, b = a %}{{ a, b }}{% endwith %}{{ a }}", "(2, 1)1"},
      {"{% filter upper | trim %} a{{ s }} {% endfilter %}", "AHÉLLO😀"},
      {"{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}[{{ a }}]", "1[]"},
      {"{% if 1: %}a{% endif %}{% print 2 %}", "a2"},
  });
}

TEST(Scopes, RejectMisuse) {
  expect_errors({
      {"{% set d.a = 1 %}", "cannot assign attribute on non-namespace object"},
  });
}

TEST(Macros, RenderAsInJinja2) {
  expect_output({
      {"{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m(*[1, 2], "
       "**{'c': 3}) }}",
       "(1, 2, None)(1, 2, 2)(1, 2, 3)"},
      {"{% macro m(a) %}[{{ a }}]{% endmacro %}{{ m() }}{{ m(1)|length }}{{ m }}{{ m.name }}",
       "[]3<Macro 'm'>m"},
      {"{% macro f(n) %}{{ 1 if n < 2 else n * f(n - 1)|int }}{% endmacro %}{{ f(20) }}",
       "2432902008176640000"},
      {"{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, 3, k=4) }}",
       "(1, (2, 3), {'k': 4})"},
      {"{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% set y = 5 %}{% call(x, z=2) m() %}{{ x + y + z }}{% "
       "endcall %}",
       "<8>"},
      {"{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}", "False"},
      {"{% macro m() %}{{ a }}{{ x }}{% set a = 9 %}{% endmacro %}{% set a = 1 %}{% for x in [7] %}{{ m() "
       "}}{% endfor %}{{ a }}",
       "11"},
      {"{% macro a() %}{{ b() }}{% endmacro %}{% macro b() %}b{% endmacro %}{{ a() }}", "b"},
  });
}

TEST(Macros, RejectMisuse) {
  expect_errors({
      {"{% macro m() %}{% endmacro %}{{ m(1) }}", "macro 'm' takes not more than 0 argument(s)"},
      {"{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}", "macro 'm' takes no keyword argument 'a'"},
      {"{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
       "macro 'm' takes no keyword argument 'caller'"},
  });
}

}  // namespace
}  // namespace moesaic::jinja::test
