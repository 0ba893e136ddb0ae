#include "text/regular/formats.h"

#include <fmt/core.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "text/regular/regex.h"

namespace moesaic {
namespace {

// Each of these functions returns a pattern that can be part of a sequence.
namespace format_patterns {

// Dates and times follow RFC 3339, without the year 0000, leap seconds and a lower-case T or Z, which common
// readers refuse.
std::string date() {
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  return R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)" +
         fmt::format(R"((\d\d{0}|{0}00)-02-29))", by_four);
}

std::string time() {
  return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,18})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
}

// As in ISO 8601, any unit may be left out, and seconds may have a fraction.
std::string duration() {
  return fmt::format(R"(P({0}W|(?!$)({0}Y)?({0}M)?({0}D)?(T(?!$)({0}H)?({0}M)?({0}(\.{0})?S)?)?))",
                     R"(\d{1,18})");
}

std::string ipv4() { return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"); }

// The pattern follows RFC 3986, section 3.2.2.
std::string ipv6() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4());
  std::string result = fmt::format("(({}:){{6}}{}", group, last_two);
  for (int after = 0; after <= 7; ++after) {
    result += after == 7 ? "|::" : fmt::format("|(({0}:){{0,{1}}}{0})?::", group, 6 - after);
    if (after > 0) result += after == 1 ? group : fmt::format("({}:){{{}}}{}", group, after - 2, last_two);
  }
  return result + ")";
}

std::string label(std::string_view letters, int max) {
  return fmt::format("[0-9{0}]([-0-9{0}]{{0,{1}}}[0-9{0}])?", letters, max - 2);
}

std::string hostname() { return fmt::format(R"({0}(\.{0})*)", label("A-Za-z", 63)); }

// IDNA limits a name by its length in Punycode, which no automaton of a sensible size can count. So a name
// that is not ASCII has at most four labels, each short enough to fit, in the lower-case letters of common
// scripts.
std::string idn_hostname() {
  const std::string alphabets = "a-zß-öø-ÿāăąćčďđēėęěğģīįıķĺļľłńņňōőœŕřśşšţťūůűųźżžșțά-ώа-џґ";
  const std::string wide_scripts = R"(a-z\u3041-\u3096\u30A1-\u30FA\u30FC\u4E00-\u9FA5\uAC00-\uD7A3)";
  const std::string left_to_right =
      fmt::format("{}|{}|{}", label("A-Za-z", 62), label(alphabets, 20), label(wide_scripts, 12));
  // Beside a label that is written from right to left, none may start with a digit.
  const std::string bidirectional = R"([\u05D0-\u05EA\u0621-\u063A\u0641-\u064A]{1,20}|[A-Za-z]{1,62})";
  const auto joined = [](const std::string& labels, std::string_view count) {
    return fmt::format(R"({0}(\.{0}){1})", fmt::format("(?![^.]{{2}}--)({})", labels), count);
  };
  return fmt::format("({}|{}|{})", joined(label("A-Za-z", 63), "*"), joined(left_to_right, "{0,3}"),
                     joined(bidirectional, "{0,3}"));
}

// The pattern is RFC 5321's mailbox, without the quoted names, address literals and undotted domains that
// validators refuse.
std::string email(std::string_view more_letters, const std::string& domain) {
  return fmt::format(R"((?=[^@]{{1,64}}@){0}(\.{0})*@(?=.*\.){1})",
                     fmt::format(R"([-\w!#$%&'*+/=?^`{{|}}~{}]+)", more_letters), domain);
}

// Returns RFC 3987's ucschar and iprivate.
std::string iri_letters() {
  std::string result = R"(\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{E1000}-\u{EFFFD})";
  for (int plane = 1; plane <= 13; ++plane)
    result += fmt::format(R"(\u{{{0:X}0000}}-\u{{{0:X}FFFD}})", plane);
  return result;
}
constexpr std::string_view kPrivateUse = R"(\uE000-\uF8FF\u{F0000}-\u{FFFFD}\u{100000}-\u{10FFFD})";

// A URI follows RFC 3986, and an IRI follows RFC 3987.
std::string uri(bool is_iri, bool may_be_relative) {
  const std::string plain = R"(-\w.~!$&'()*+,;=)";
  const std::string letters = is_iri ? iri_letters() : "";
  const auto one_of = [&](std::string_view more) {
    return fmt::format("([{}{}{}]|%[0-9A-Fa-f]{{2}})", plain, letters, more);
  };
  const std::string host = fmt::format(R"((\[({}|v[0-9A-Fa-f]+\.[{}:]+)\]|{}*))", ipv6(), plain, one_of(""));
  const std::string scheme = "[A-Za-z][-A-Za-z0-9+.]*:";
  const std::string start = may_be_relative ? fmt::format("({}|(?![^/?#]*:))", scheme) : scheme;
  return fmt::format(R"({0}(//({1}*@)?{2}(:\d*)?(/{3}*)?|(?!//){3}*)(\?{4}*)?(#{5}*)?)", start, one_of(":"),
                     host, one_of(":@/"), one_of(":@/?" + std::string(is_iri ? kPrivateUse : "")),
                     one_of(":@/?"));
}

// The pattern follows RFC 6570, without the operators that it reserves.
std::string uri_template() {
  const std::string variable = R"(\w(\.?\w)*(:[1-9]\d{0,2}|\*)?)";
  return fmt::format(R"(([!#$&-;=?-\[\]_a-z~{0}{1}]|%[0-9A-Fa-f]{{2}}|\{{[+#./;?&]?{2}(,{2})*\}})*)",
                     iri_letters(), kPrivateUse, variable);
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9A-Fa-f]", version, variant);
}

std::string json_pointer() { return "(/([^/~]|~[01])*)*"; }

// Matches two digits with `between` between them. The second digit is greater by at least `gap`.
std::string rising_digits(int gap, std::string_view between) {
  std::string result;
  for (int low = 0; low + gap <= 9; ++low) result += fmt::format("|{}{}[{}-9]", low, between, low + gap);
  return "(" + result.substr(1) + ")";
}

// Regular expressions are not a regular language. This pattern matches the ones that JavaScript and Python
// both accept, with groups nested up to four deep, and with ranges and counts that are plainly in order.
std::string regex() {
  const std::string escape = R"(\\([dDsSwWfnrtv]|[ -/:-@\[-`{-~]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}))";
  const std::string range = fmt::format("({}|a-[a-z]|[a-m]-[m-z]|[a-z]-z|A-[A-Z]|[A-M]-[M-Z]|[A-Z]-Z|[ !]-~)",
                                        rising_digits(0, "-"));
  const std::string set = fmt::format(R"(\[(\^|(?!\^))-?([^-\\\[\]]|{}|{}(-(?!-))?)+-?\])", escape, range);
  const std::string counts =
      fmt::format(R"(\d{{1,4}},?|{}|{}\d|10,1\d|\d,[1-9]\d{{1,4}}|\d\d,[1-9]\d{{2,4}})",
                  rising_digits(0, ","), rising_digits(1, R"(\d,)"));
  std::string result;
  for (int depth = 0; depth <= 4; ++depth) {
    const std::string group = depth == 0 ? "" : fmt::format(R"(|\((\?[:=!])?{}\))", result);
    result = fmt::format(R"(([|^$]|\\[bB]|([^|^$\\()\[*+?{{]|{}|{}{})(([*+?]|\{{({})\}})\??)?)*)", escape,
                         set, group, counts);
  }
  return result;
}

}  // namespace format_patterns

struct FormatDefinition {
  std::string pattern;
  std::int64_t max_length = StringSet::kUnbounded;
};

std::optional<FormatDefinition> format_definition(std::string_view name) {
  namespace patterns = format_patterns;
  using Definition = FormatDefinition;
  if (name == "date") return Definition{patterns::date()};
  if (name == "time") return Definition{patterns::time()};
  if (name == "date-time") return Definition{patterns::date() + "T" + patterns::time()};
  if (name == "duration") return Definition{patterns::duration()};
  if (name == "email") return Definition{patterns::email("", patterns::hostname()), 254};
  if (name == "idn-email")
    return Definition{patterns::email(patterns::iri_letters(), patterns::idn_hostname()), 254};
  if (name == "hostname") return Definition{patterns::hostname() + R"(\.?)", 253};
  if (name == "idn-hostname") return Definition{patterns::idn_hostname(), 253};
  if (name == "ipv4") return Definition{patterns::ipv4()};
  if (name == "ipv6") return Definition{patterns::ipv6()};
  if (name == "uri" || name == "iri" || name == "uri-reference" || name == "iri-reference")
    return Definition{patterns::uri(name.starts_with("iri"), name.ends_with("reference"))};
  if (name == "uri-template") return Definition{patterns::uri_template()};
  if (name == "uuid") return Definition{patterns::uuid("[0-9A-Fa-f]", "[0-9A-Fa-f]")};
  if (name.size() == 5 && name >= "uuid1" && name <= "uuid8")  // These are pydantic's names.
    return Definition{patterns::uuid(name.substr(4), "[89ABab]")};
  if (name == "json-pointer") return Definition{patterns::json_pointer()};
  // Python's jsonschema refuses a count of levels in which a digit follows a 0.
  if (name == "relative-json-pointer") return Definition{"(0|[1-9]+0?)(#|" + patterns::json_pointer() + ")"};
  if (name == "regex") return Definition{patterns::regex()};
  return std::nullopt;
}

}  // namespace

const Format* strings_of_format(std::string_view name) {
  static std::mutex mutex;
  // The map is never destroyed, as other threads may still be using a format while the process exits.
  static auto& formats = *new std::map<std::string, Format, std::less<>>;
  {
    const std::lock_guard lock(mutex);
    if (const auto found = formats.find(name); found != formats.end()) return &found->second;
  }
  const std::optional<FormatDefinition> definition = format_definition(name);
  if (!definition) return nullptr;
  // If the caller's WorkGuard stops this, nothing is kept, and the next caller starts afresh.
  Format format{strings_matching("^" + definition->pattern + "$"), definition->max_length};
  const std::lock_guard lock(mutex);
  return &formats.try_emplace(std::string(name), std::move(format)).first->second;
}

}  // namespace moesaic
