#include <gtest/gtest.h>

#include "text/jinja/rendering.h"

namespace moesaic::jinja::test {
namespace {

TEST(StringMethods, RenderAsInJinja2) {
  expect_output({
      {R"({{ '　 a\n'.strip(), 'ééaè'.lstrip('é'), 'èaé'.rstrip('èé'), 'éa'.strip('è'), ''.strip() }})",
       "('a', 'aè', 'èa', 'éa', '')"},
      {"{{ ' a  b c '.split(), ' a  b c '.split(none, 1), ' a b c '.rsplit(none, 1), ''.split(), "
       "''.split(',') }}",
       "(['a', 'b', 'c'], ['a', 'b c '], [' a b', 'c'], [], [''])"},
      {"{{ 'a,b,,c'.split(','), 'a,b,c'.split(',', maxsplit=1), 'aébéc'.rsplit('é', 1), 'aaa'.rsplit('aa') "
       "}}",
       "(['a', 'b', '', 'c'], ['a', 'b,c'], ['aéb', 'c'], ['a', ''])"},
      {R"({{ 'a\nb\x0d\n\nc\u2028d\n'.splitlines(), 'a\x0d\nb'.splitlines(true) }})",
       R"((['a', 'b', '', 'c', 'd'], ['a\r\n', 'b']))"},
      {"{{ s.find('l'), s.rfind('l'), s.find('z'), s.find('l', 3), s.find('l', -3, -1), s.find('', 99), "
       "s.index('😀'), s.count('l'), s.count('') }}",
       "(2, 3, -1, 3, 3, -1, 5, 2, 7)"},
      {"{{ s.startswith('hé'), s.startswith(('x', 'h')), s.endswith('😀'), s.startswith('l', 2), "
       "s.endswith('') }}",
       "(True, True, True, True, True)"},
      {"{{ s.replace('l', 'L', 1), s.replace('', '-'), ''.replace('', 'a'), 'ab'.replace('', '-', 2), "
       "'aa'.replace('a', '') }}",
       "('héLlo😀', '-h-é-l-l-o-😀-', 'a', '-a-b', '')"},
      {"{{ 'straße ǆ ﬁ'.upper(), 'İ ΟΔΟΣ Σ'.lower(), \"they're éa-b\".title(), 'éA b'.capitalize(), "
       "'aÉ'.swapcase(), 'ßA'.casefold() }}",
       R"(('STRASSE Ǆ FI', 'i̇ οδος σ', "They'Re Éa-B", 'Éa b', 'Aé', 'ssa'))"},
      {"{{ 'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3, 'é'), 'a'.rjust(3), '-1'.zfill(4), "
       "'a\\tb'.expandtabs(4) }}",
       "('*é**', '  ab ', 'ééé', '  a', '-001', 'a   b')"},
      {"{{ 'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=') }}",
       "(('a', '=', 'b=c'), ('a=b', '=', 'c'), ('a', '', ''), ('', '', 'a'))"},
      {"{{ s.removeprefix('hé'), s.removesuffix('😀'), s.removesuffix('x'), '-'.join(['a', 'b']), "
       "'-'.join(s) }}",
       "('llo😀', 'héllo', 'héllo😀', 'a-b', 'h-é-l-l-o-😀')"},
      {"{{ '12'.isdigit(), '²'.isdigit(), '½'.isdigit(), '½'.isnumeric(), ''.isalpha(), '你é'.isalpha(), "
       "'a1'.isalnum(), ' \\n'.isspace() }}",
       "(True, True, False, True, False, True, True, True)"},
      {"{{ 'a1'.islower(), '1'.islower(), 'A B'.isupper(), 'A Bc'.istitle(), s.isascii(), "
       "'a\\n'.isprintable() }}",
       "(True, False, True, True, False, False)"},
  });
}

TEST(StringMethods, RejectMisuse) {
  expect_errors({
      {"{{ 'a'.split('') }}", "empty separator"},
      {"{{ 'a'.index('b') }}", "substring not found"},
      {"{{ ','.join([1]) }}", "expected a string, not 'int'"},
      {"{{ 'a'.startswith(['a']) }}", "expected a string, not 'list'"},
      {"{{ 'a'.upper(1) }}", "upper() takes at most 0 argument(s), got 1"},
      {"{{ 'a'.nothing() }}", "'str object' has no attribute 'nothing'"},
  });
}

TEST(Formatting, RendersAsInJinja2) {
  expect_output({
      {"{{ '%s %r %d %5s|%-5s|%.2s %%' % ('a', 'b', 3.9, 'é', 'é', s) }}", "a 'b' 3     é|é    |hé %"},
      {"{{ '%05d %+d % d %x %#X %o %.3d %c%c %*d' % (-42, 1, 1, 255, 255, 8, 5, 233, 'a', 3, 1) }}",
       "-0042 +1  1 ff 0XFF 10 005 éa   1"},
      {"{{ '%f %.1f %8.2e %g %g %G %.0f %#.0f' % (1, 0.25, 1234.5, 1e-5, 100000, 1e20, 2.5, 2) }}",
       "1.000000 0.2 1.23e+03 1e-05 100000 1E+20 2 2."},
      {"{{ '%(a)s-%(b)03d' % d, '%s' % xs, '%s' % d, 'a' % [], '%s' % none, '%s'|format(1), "
       "'%(k)s'|format(k=2) }}",
       R"(('2-001', '[3, 1, 2]', "{'b': 1, 'a': 2}", 'a', 'None', '1', '2'))"},
      {"{{ '{} {} {{}} {k}'.format(1, 'a', k=none), '{1}{0}{0!r}'.format('a', 'b'), "
       "'{0[0]}{1[a]}{1.b}'.format(xs, d) }}",
       R"(('1 a {} None', "ba'a'", '321'))"},
      {"{{ '{:>4}|{:é^5}|{:<3}|{:.2}|{:{w}}|{:05}'.format('é', 'ab', 1, s, 1, 'a', w=3) }}",
       "   é|éabéé|1  |hé|  1|a0000"},
      {"{{ '{:05d} {:+} {:,} {:#x} {:_b} {:=+5} {:5} {}'.format(-4, 1, 1234567, 255, 255, 3, true, true) }}",
       "-0004 +1 1,234,567 0xff 1111_1111 +   3     1 True"},
      {"{{ '{:.2f} {:e} {:.1%} {:,.1f} {:.3} {:.3} {:.3} {:6} {:g}'.format(1, 12.5, 0.256, 12345.67, 1.0, "
       "100.0, 1234.5, 1.5, 1e6) }}",
       "1.00 1.250000e+01 25.6% 12,345.7 1.0 1e+02 1.23e+03    1.5 1e+06"},
      {"{{ '{a}'.format_map(d) }}", "2"},
  });
}

TEST(Formatting, RejectsMisuse) {
  expect_errors({
      {"{{ '%s %s' % 1 }}", "not enough arguments for format string"},
      {"{{ '%s' % (1, 2) }}", "not all arguments converted during string formatting"},
      {"{{ '%d' % 'a' }}", "expected a number, not 'str'"},
      {"{{ '{} {}'.format(1) }}", "the format names argument 1, which was not given"},
      {"{{ '{'.format() }}", "expected '}' before the end of the format string"},
      {"{{ '{:d}'.format('a') }}", "invalid format specifier 'd'"},
  });
}

}  // namespace
}  // namespace moesaic::jinja::test
