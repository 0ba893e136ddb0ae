#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

TEST(Operators, RenderAsInJinja2) {
  expect_output({
      {"{{ 7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 4 / 2, 7.5 // 2, -7.5 % 2, 2 ** -1, true + true }}",
       "(3, -4, -1, 1, 3.5, 2.0, 3.0, 0.5, 0.5, 2)"},
      {"{{ 2 ** 3 ** 2, -2 ** 2, 1 + 2 * 3, 1 ~ 2 * 3, -1|abs, +true, not 1 == 2 }}",
       "(64, 4, 7, '16', 1, 1, True)"},
      {"{{ 'ab' * 2, 2 * [1], 'a' * -1, (1,) + (2,), 1 ~ none ~ u ~ [1] }}",
       "('abab', [1, 1], '', (1, 2), '1None[1]')"},
      {"{{ 1 < 2 < 3, 1 < 3 < 2, 'a' < 'é', [1, 2] < [1, 3], 1 == 1.0, [1] == (1,), d == {'a': 2, 'b': 1} }}",
       "(True, False, True, True, True, False, True)"},
      {"{{ 'a' in d, 'é' in s, 3 not in xs, '' in '', 1 in u, (1, 2) in [(1, 2)] }}",
       "(True, True, False, True, False, True)"},
      {"{{ 0 or 'a', 1 and [], none or u, '' and 1 }}", "('a', [], Undefined, '')"},
      {"{{ 1 if false }}|{{ 1 if false else 2 if false else 3 }}", "|3"},
      {"{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b + b, b[1:] + '3', b "
       "}}",
       "('xy', 'xy1', 'xy2', 'xy1xy1', 'y13', 'xy1')"},
      {"{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c, b + [b], a + a }}",
       "([1, 2], [1, 2, 3], [1, 2, 4], [1, 2, 3, [1, 2, 3]], [1, 2, 1, 2])"},
  });
}

TEST(Operators, RejectMisuse) {
  expect_errors({
      {"{{ 'a' + 1 }}", R"(can only concatenate str (not "int") to str)"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ 1 < 'a' }}", "unsupported operand type(s) for a comparison: 'int' and 'str'"},
      {"{{ 1 in 'a' }}", "expected a string, not 'int'"},
      {"{{ 1 in none }}", "'NoneType' object is not iterable"},
      {"{{ [] in d }}", "unhashable type: 'list'"},
      {"{{ [1] + (2,) }}", "unsupported operand type(s) for +: 'list' and 'tuple'"},
  });
}

TEST(Access, RendersAsInJinja2) {
  expect_output({
      {"{{ s[1], s[-1], s[1:4], s[::-1], s[::2], s[-2:], s[4:1:-1], s[9:], s[-99:2], s[3:-99:-2] }}",
       "('é', '😀', 'éll', '😀olléh', 'hlo', 'o😀', 'oll', '', 'hé', 'lé')"},
      {"{{ xs[1:], xs[:-1], xs[::-1], xs[5:], xs[none:2], xs[2:0:-1], xs[-1:-1], xs.0, [[1, 2]].0.1 }}",
       "([1, 2], [3, 1], [2, 1, 3], [], [3, 1], [2, 1], [], 3, 2)"},
      {"{{ xs[7] is defined, d.z is defined, none.a is defined, xs['a'] is defined, d[[]] is defined, 1[0] "
       "is defined }}",
       "(False, False, False, False, False, False)"},
      {"{% set p = {'items': 1} %}{{ p['items'], p.items is callable, d['items'] is callable, d.get('z', 5), "
       "d.get('z') }}",
       "(1, True, True, 5, None)"},
      {"{{ xs.index(2), xs.count(1), xs.append is defined, d.copy(), d|attr('a') is defined }}",
       "(2, 1, False, {'b': 1, 'a': 2}, False)"},
      {"{% set f = s.upper %}{{ f() }}", "HÉLLO😀"},
  });
}

TEST(Access, RejectsMisuse) {
  expect_errors({
      {"{{ xs.append(1) }}", "access to attribute 'append' of 'list' object is unsafe."},
      {"{{ d.update({}) }}", "access to attribute 'update' of 'dict' object is unsafe."},
      {"{{ xs[::0] }}", "slice step cannot be zero"},
      {"{{ d[1:] }}", "'dict' object cannot be sliced"},
  });
}

TEST(Undefined, RendersAsInJinja2) {
  expect_output({
      {"{{ u }}|{{ u|length, u|list, u|string, u|trim, u == u, u == none, not u, [u], u|items|list, u|join, "
       "u|first }}",
       "|(0, [], '', '', True, False, True, [Undefined], [], '', Undefined)"},
      {"{% for x in u %}a{% else %}b{% endfor %}", "b"},
      {"{{ u is iterable, u is sequence, u is mapping, u is string, u is none, u is callable }}",
       "(True, True, False, False, False, True)"},
  });
}

TEST(Undefined, RejectsMisuse) {
  expect_errors({
      {"{{ u.a }}", "'u' is undefined"},
      {"{{ u[0] }}", "'u' is undefined"},
      {"{{ u + 'a' }}", "'u' is undefined"},
      {"{{ 'a' + u }}", "'u' is undefined"},
      {"{{ u() }}", "'u' is undefined"},
      {"{{ u < 1 }}", "'u' is undefined"},
      {"{{ u|tojson }}", "Object of type Undefined is not JSON serializable"},
      {"{{ u|int }}", "'u' is undefined"},
      {"{{ u|indent }}", "'u' is undefined"},
  });
}

TEST(Markup, RendersAsInJinja2) {
  expect_output({
      {R"({{ '<'|safe + '<', '<' + '<'|safe, '<'|safe ~ '<', '<"&\'>'|e|e, '<'|e|forceescape }})",
       "(Markup('<&lt;'), Markup('&lt;<'), '<<', Markup('&lt;&#34;&amp;&#39;&gt;'), Markup('&amp;lt;'))"},
      {"{{ (' a '|safe|trim) + '<', ('a'|safe|string) + '<', ('a'|safe|replace('a', 'b')) + '<', "
       "('ab'|safe)[:1] + '<' }}",
       "(Markup('a&lt;'), Markup('a&lt;'), 'b<', Markup('a&lt;'))"},
      {"{{ ('%s'|safe) % '<', ('{}'|safe).format('<'), (','|safe).join(['<', '>'|safe]), ['<'|safe, "
       "'<']|join }}",
       "(Markup('&lt;'), Markup('&lt;'), Markup('&lt;,>'), '<<')"},
      {"{{ '<'|tojson + '<', '<'|tojson|safe + '\"', 'a'|safe is escaped, 'a'|safe is string, 'a'|safe == "
       "'a' }}",
       R"(('"<"<', Markup('"<"&#34;'), True, True, True))"},
  });
}

}  // namespace
}  // namespace moesaic::jinja::test
