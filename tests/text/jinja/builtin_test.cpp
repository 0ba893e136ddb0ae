#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

TEST(Filters, RenderAsInJinja2) {
  expect_output({
      {"{{ s|length, s|upper, s|first, s|last, s|reverse, s|list, 'aB c-d (e) f\\'g'|title, 'aB'|capitalize, "
       "none|trim, 'xax'|trim('x') }}",
       "(6, 'HÉLLO😀', 'h', '😀', '😀olléh', ['h', 'é', 'l', 'l', 'o', '😀'], \"Ab C-D (E) F'g\", 'Ab', "
       "'None', 'a')"},
      {"{{ 'a\\n\\nb\\n'|indent, 'a\\n\\nb'|indent(2, true, true), 'a\\nb'|indent('> '), "
       "''|indent(first=true) }}",
       R"(('a\n\n    b\n', '  a\n  \n  b', 'a\n> b', '    '))"},
      {"{{ 'one two three four'|truncate(9), 'one two three four'|truncate(9, true), 'one two "
       "three'|truncate(9), 'a'|center(4), 'a b_c, é'|wordcount }}",
       "('one...', 'one tw...', 'one two three', ' a  ', 3)"},
      {"{{ {'a': '<', 'b': none}|xmlattr, 'a b/é'|urlencode, {'a b': 'c/'}|urlencode, 121|replace(1, 3), "
       "'aaa'|replace('a', 'b', 2) }}",
       R"((' a="&lt;"', 'a%20b/%C3%A9', 'a+b=c%2F', '323', 'bba'))"},
      {"{{ '12'|int, ' -1_0 '|int, '1.9'|int, 'x'|int(7), 'ff'|int(base=16), none|int, 2.9|int, true|int, "
       "'1e2'|float, 'x'|float, 1|float }}",
       "(12, -10, 1, 7, 255, 0, 2, 1, 100.0, 0.0, 1.0)"},
      {"{{ 2.5|round, 3.5|round, 2.675|round(2), 1250|round(-2), 3|round, 1.21|round(1, 'ceil'), "
       "1.29|round(1, 'floor'), -1.5|abs }}",
       "(2.0, 4.0, 2.67, 1200, 3, 1.3, 1.2, 1.5)"},
      {"{{ 1|filesizeformat, 999|filesizeformat, 1500000|filesizeformat, 2048|filesizeformat(true) }}",
       "('1 Byte', '999 Bytes', '1.5 MB', '2.0 KiB')"},
      {"{{ u|default(1), none|default(1), ''|d(1, true), u|default }}", "(1, None, 1, '')"},
      {"{{ xs|sort, xs|sort(reverse=true), ['b', 'A', 'a']|sort, ['b', 'C']|sort(case_sensitive=true), "
       "users|sort(attribute='age,name')|map(attribute='name')|join }}",
       "([1, 2, 3], [3, 2, 1], ['A', 'a', 'b'], ['C', 'b'], 'bac')"},
      {"{{ d|dictsort, d|dictsort(by='value'), d|dictsort(reverse=true), d|items|list, d|list, d|first, "
       "d|last }}",
       "([('a', 2), ('b', 1)], [('b', 1), ('a', 2)], [('b', 1), ('a', 2)], [('b', 1), ('a', 2)], ['b', 'a'], "
       "'b', 'a')"},
      {"{{ xs|min, xs|max, xs|sum, users|sum('age', 1), (users|max(attribute='age')).name, []|max, [[1], "
       "[2]]|sum(start=[]) }}",
       "(1, 3, 6, 8, 'c', Undefined, [1, 2])"},
      {"{{ ['a', 'A', 'b']|unique|list, users|unique(attribute='age')|list|length, "
       "range(20)|map('string')|map('first')|unique|join }}",
       "(['a', 'b'], 2, '0123456789')"},
      {"{{ xs|map('string')|list, ['a b']|map('replace', ' ', '_')|list, users|map(attribute='x.y', "
       "default=0)|list, [[1, 2]]|map(attribute='1')|list }}",
       "(['3', '1', '2'], ['a_b'], [0, 0, 0], [2])"},
      {"{{ xs|select('odd')|list, xs|reject('gt', 1)|list, [0, 1]|select|list, xs|select('in', [2])|list, "
       "none|select|list }}",
       "([3, 1], [1], [1], [2], [])"},
      {"{{ users|selectattr('age', '==', 3)|join(',', 'name'), users|rejectattr('x')|list|length, "
       "users|selectattr('x', 'defined')|list }}",
       "('c,a', 3, [])"},
      {"{% set g = xs|select %}{{ g|first, g|list, g|list, 'yes' if []|select, g is sequence, g is iterable, "
       "xs|reverse|list }}",
       "(3, [1, 2], [], 'yes', False, True, [2, 1, 3])"},
      {"{% for g in users|groupby('age') %}{{ g.grouper }}:{{ g.list|join('', 'name') }} {% endfor %}{{ "
       "[['a'], ['A']]|groupby(0) }}",
       "1:b 3:ca [('a', [['a'], ['A']])]"},
      {"{{ range(5)|batch(2)|list, range(5)|batch(2, 0)|list, range(5)|slice(3)|list, range(5)|slice(3, "
       "0)|list }}",
       "([[0, 1], [2, 3], [4]], [[0, 1], [2, 3], [4, 0]], [[0, 1], [2, 3], [4]], [[0, 1], [2, 3], [4, 0]])"},
  });
}

TEST(Filters, RejectMisuse) {
  expect_errors({
      {"{{ xs|select|length }}", "object of type 'generator' has no len()"},
      {"{{ xs|select|last }}", "object of type 'generator' has no len()"},
      {"{{ none|length }}", "object of type 'NoneType' has no len()"},
      {"{{ xs|items|list }}", "Can only get item pairs from a mapping."},
      {"{{ xs|trim(z=1) }}", "trim() got an unexpected keyword argument 'z'"},
      {"{{ xs|nothing }}", "no filter named 'nothing'"},
  });
}

TEST(Json, RendersAsInJinja2) {
  expect_output({
      {R"({{ {'b': [1, 2.0, none, true], 'é': 'a"\\\n\x01\x7f<😀', 1: (), none: {}}|tojson }})",
       "{\"b\": [1, 2.0, null, true], \"é\": \"a\\\"\\\\\\n\\u0001\177<😀\", \"1\": [], \"null\": {}}"},
      {"{{ {'a': [1, {'b': []}], 'c': {}}|tojson(indent=2) }}",
       "{\n  \"a\": [\n    1,\n    {\n      \"b\": []\n    }\n  ],\n  \"c\": {}\n}"},
      {R"({{ xs|tojson(indent=0) }}{{ xs|tojson(indent='\t') }})", "[\n3,\n1,\n2\n][\n\t3,\n\t1,\n\t2\n]"},
      {"{{ d|tojson(separators=(',', ':'), sort_keys=true) }}", R"({"a":2,"b":1})"},
      {R"({{ s|tojson(ensure_ascii=true) }}{{ s|tojson(true) }}{{ '\x7f\b'|tojson(true) }})",
       R"("h\u00e9llo\ud83d\ude00""h\u00e9llo\ud83d\ude00""\u007f\b")"},
      {"{{ [big, f, ('nan' ~ u)|float, ('-inf' ~ u)|float]|tojson }}",
       "[18446744073709551615, 1e-07, NaN, -Infinity]"},
  });
}

TEST(Json, RejectsMisuse) {
  expect_errors({
      {"{{ d.keys()|tojson }}", "Object of type dict_keys is not JSON serializable"},
      {"{{ xs|map('string')|tojson }}", "Object of type generator is not JSON serializable"},
  });
}

TEST(Tests, RenderAsInJinja2) {
  expect_output({
      {"{{ 1 is number, true is number, true is integer, 1.0 is float, true is boolean, 1 is true, false is "
       "false, none is none }}",
       "(True, True, False, True, True, False, True, True)"},
      {"{{ s is sequence, d is sequence, d is mapping, 1 is iterable, none is iterable, d.keys() is "
       "sequence, range is callable }}",
       "(True, True, True, False, False, False, True)"},
      {"{{ 9 is divisibleby 3, 2 is even, 3 is not odd, 1 is in xs, 1 is eq(1), 1 is lt 2, 'a' is lower, 'A' "
       "is upper }}",
       "(True, True, False, True, True, True, True, True)"},
      {"{{ false is sameas false, 0 is sameas false, xs is sameas xs, [] is sameas [], 'trim' is filter, "
       "'odd' is test }}",
       "(True, False, True, False, True, True)"},
      {"{{ not u is defined, u is defined and u.a, 'a' if u is undefined else 'b', xs|length is odd }}",
       "(True, False, 'a', True)"},
  });
}

TEST(Tests, RejectMisuse) {
  expect_errors({
      {"{{ 1 is nothing }}", "no test named 'nothing'"},
  });
}

TEST(Globals, RenderAsInJinja2) {
  expect_output({
      {"{{ dict(a=1), dict(d, c=3), dict([('a', 1)]) }}", "({'a': 1}, {'b': 1, 'a': 2, 'c': 3}, {'a': 1})"},
      {"{% set c = cycler('a', 'b') %}{{ c.next(), c.next(), c.current, c.next(), c.reset(), c.current }}",
       "('a', 'b', 'a', 'a', None, 'a')"},
      {"{% set j = joiner('|') %}{% for x in xs %}{{ j() }}{{ x }}{% endfor %}", "3|1|2"},
      {"{{ strftime_now('%Y-%m-%d %H:%M:%S %A %b %-d %B %j é%%f%z') }}{{ strftime_now('') }}",
       "2026-01-15 09:30:00 Thursday Jan 15 January 015 é%f"},
  });
}

TEST(Globals, RejectMisuse) {
  expect_errors({
      {"{{ raise_exception('no') }}", "no"},
      {"{{ range(100001) }}", "a range exceeded the limit of 100000 items"},
      {"{{ range(1.5) }}", "expected an integer, not 'float'"},
  });
}

}  // namespace
}  // namespace moesaic::jinja::test
