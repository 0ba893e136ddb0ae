#include "text/regular/regex_syntax.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <utility>
#include <variant>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "core/utf8.h"
#include "text/regular/limits.h"

namespace moesaic {
namespace {

// `ends` has the first and the last character of each range.
CharacterSet set_of_ranges(std::u32string_view ends) {
  std::vector<CharacterSet::Range> ranges;
  for (std::size_t i = 0; i < ends.size(); i += 2) ranges.push_back({ends[i], ends[i + 1]});
  return CharacterSet(std::move(ranges));
}

CharacterSet word_characters() { return set_of_ranges(U"09AZ__az"); }
CharacterSet within_a_line() { return ~set_of_ranges(U"\n\n\r\r\u2028\u2029"); }
CharacterSet space_characters() {
  return set_of_ranges(
      U"\t\r  "
      U"\u00A0\u00A0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F\u205F\u205F\u3000\u3000\uFEFF\uFEFF");
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : rest_(pattern) {}

  RegexTree parse() && {
    tree_.root = choice(0);
    if (!rest_.empty()) fail("a ')' closes no group");
    return std::move(tree_);
  }

 private:
  using NodeId = RegexTree::NodeId;
  using Kind = RegexTree::Kind;
  // Only a character can be the end of a range.
  using ClassItem = std::variant<char32_t, CharacterSet>;

  struct Flags {
    bool ignore_case = false;
    bool multiline = false;
    bool dot_all = false;
  };
  struct Counts {
    std::int32_t min;
    std::int32_t max;
  };

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    const utf8::Character character = utf8::first(rest_);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  bool next_is_one_of(std::string_view characters) const {
    return !rest_.empty() && characters.find(rest_[0]) != std::string_view::npos;
  }

  std::string_view take_through(char end, std::string_view what) {
    const std::size_t size = rest_.find(end);
    if (size == std::string_view::npos) fail("{} lacks its '{}'", what, end);
    return std::exchange(rest_, rest_.substr(size + 1)).substr(0, size);
  }

  // Takes from `min` to `max` digits, or nothing. A number that is too large becomes kNoLimit.
  std::optional<std::int32_t> take_number(int base, std::size_t min, std::size_t max) {
    const std::string_view text = rest_.substr(0, max);
    std::uint32_t number = RegexTree::kNoLimit;
    const std::size_t size = std::from_chars(text.begin(), text.end(), number, base).ptr - text.begin();
    if (size < min) return std::nullopt;
    rest_.remove_prefix(size);
    return std::min<std::uint32_t>(number, RegexTree::kNoLimit);
  }

  NodeId add(RegexTree::Node node) {
    spend_work(sizeof(node) + node.children.size() * sizeof(NodeId));
    tree_.nodes.push_back(std::move(node));
    return static_cast<NodeId>(tree_.nodes.size() - 1);
  }

  // Equal sets share a node, so that threads of the match that wait for the same set can be merged.
  NodeId one_of(const CharacterSet& set) {
    const auto [entry, is_new] = character_nodes_.try_emplace(set);
    spend_work(is_new ? 2 * set.ranges().size() * sizeof(CharacterSet::Range) : 0);
    if (is_new) {
      entry->second = add({.kind = Kind::Character, .set = static_cast<std::int32_t>(tree_.sets.size())});
      tree_.sets.push_back(set);
    }
    return entry->second;
  }

  NodeId followed_by(NodeId head, NodeId rest) { return add({Kind::Sequence, {head, rest}}); }
  NodeId lookahead(NodeId body, bool negated) {
    return add({.kind = Kind::Lookahead, .children = {body}, .negated = negated});
  }

  NodeId lookbehind(NodeId body, bool negated) {
    if (tree_.nodes[body].kind != Kind::Character)
      fail("lookbehind is supported only for a single character");
    std::vector<std::int32_t>& sets = tree_.sets_behind;
    const auto index =
        static_cast<std::int32_t>(std::ranges::find(sets, tree_.nodes[body].set) - sets.begin());
    if (index == std::ssize(sets)) sets.push_back(tree_.nodes[body].set);
    if (sets.size() > regular_limits::kLookbehinds)
      fail("there are more than {} different lookbehinds", regular_limits::kLookbehinds);
    return add({.kind = Kind::Lookbehind, .set = index, .negated = negated});
  }

  NodeId start_of(bool line) {
    return lookbehind(one_of(line ? within_a_line() : CharacterSet::all()), true);
  }
  NodeId end_of(bool line) { return lookahead(one_of(line ? within_a_line() : CharacterSet::all()), true); }

  NodeId word_boundary(bool negated) {
    const NodeId word = one_of(cased(word_characters()));
    return add({Kind::Choice,
                {followed_by(lookbehind(word, false), lookahead(word, !negated)),
                 followed_by(lookbehind(word, true), lookahead(word, negated))}});
  }

  CharacterSet cased(const CharacterSet& set) const { return flags_.ignore_case ? set.in_any_case() : set; }

  NodeId choice(int depth) {
    if (depth > regular_limits::kGroupDepth)
      fail("groups are nested more than {} deep", regular_limits::kGroupDepth);
    std::vector<NodeId> options = {sequence(depth)};
    while (take("|")) options.push_back(sequence(depth));
    return options.size() == 1 ? options[0] : add({Kind::Choice, std::move(options)});
  }

  NodeId sequence(int depth) {
    std::vector<NodeId> parts;
    while (!rest_.empty() && !next_is_one_of("|)")) parts.push_back(quantified(atom(depth)));
    if (parts.empty()) return add({Kind::Empty});
    NodeId result = parts.back();
    for (auto part = parts.rbegin() + 1; part != parts.rend(); ++part) result = followed_by(*part, result);
    return result;
  }

  std::optional<Counts> take_quantifier() {
    if (take("*")) return Counts{0, RegexTree::kNoLimit};
    if (take("+")) return Counts{1, RegexTree::kNoLimit};
    if (take("?")) return Counts{0, 1};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const auto min = take_number(10, 1, rest_.size());
    const auto max = take(",") ? take_number(10, 1, rest_.size()) : min;
    if ((min || max) && take("}")) return Counts{min.value_or(0), max.value_or(RegexTree::kNoLimit)};
    rest_ = before;
    return std::nullopt;
  }

  NodeId quantified(NodeId body) {
    const std::optional<Counts> counts = take_quantifier();
    if (!counts) return body;
    if (counts->min > counts->max) fail("the counts {{{},{}}} are out of order", counts->min, counts->max);
    if (take("+")) fail("possessive quantifiers are not supported");
    take("?");  // A lazy quantifier changes which match is found, and not whether there is one.
    return add({.kind = Kind::Repeat, .children = {body}, .min = counts->min, .max = counts->max});
  }

  NodeId atom(int depth) {
    if (take_quantifier()) fail("a quantifier has nothing to repeat");
    if (take("(")) return group(depth + 1);
    if (take("[")) return one_of(character_class());
    if (take(".")) return one_of(flags_.dot_all ? CharacterSet::all() : within_a_line());
    if (take("^")) return start_of(flags_.multiline);
    if (take("$")) return end_of(flags_.multiline);
    if (take("\\A")) return start_of(false);
    if (take("\\Z") || take("\\z")) return end_of(false);
    if (take("\\b")) return word_boundary(false);
    if (take("\\B")) return word_boundary(true);
    const bool is_escape = take("\\");
    if (is_escape && (next_is_one_of("123456789") || take("k<"))) fail("back-references are not supported");
    std::vector<CharacterSet::Range> ranges;
    append(is_escape ? escape() : take_character(), ranges);
    return one_of(cased(CharacterSet(std::move(ranges))));
  }

  NodeId group(int depth) {
    const Flags outside = flags_;
    const auto body = [&] {
      const NodeId result = choice(depth);
      if (!take(")")) fail("a group lacks its ')'");
      flags_ = outside;
      return result;
    };
    if (!take("?")) return body();
    if (take("=")) return lookahead(body(), false);
    if (take("!")) return lookahead(body(), true);
    if (take("<=")) return lookbehind(body(), false);
    if (take("<!")) return lookbehind(body(), true);
    if (take("<") || take("P<")) {
      take_through('>', "the name of a group");
      return body();
    }
    if (take("#")) {
      take_through(')', "a comment");
      return add({Kind::Empty});
    }
    if (take("P=")) fail("back-references are not supported");
    if (take(">")) fail("atomic groups are not supported");
    if (take("(")) fail("conditional groups are not supported");
    take_flags();
    if (take(":")) return body();
    if (take(")")) return add({Kind::Empty});  // The flags hold to the end of the group around them.
    if (rest_.empty()) fail("a group lacks its ')'");
    fail("the flag or kind of group {} is not supported", quoted_next());
  }

  void take_flags() {
    for (bool on = true; next_is_one_of("-imsu");) {
      switch (take_character()) {
        case '-': on = false; break;
        case 'i': flags_.ignore_case = on; break;
        case 'm': flags_.multiline = on; break;
        case 's': flags_.dot_all = on; break;
        default: break;
      }
    }
  }

  static std::string quoted(char32_t character) {
    return character > ' ' && character <= '~'
               ? fmt::format("'{}'", static_cast<char>(character))
               : fmt::format("U+{:04X}", static_cast<std::uint32_t>(character));
  }
  std::string quoted_next() const { return quoted(utf8::first(rest_).code); }

  static void append(const ClassItem& item, std::vector<CharacterSet::Range>& ranges) {
    if (const auto* set = std::get_if<CharacterSet>(&item)) {
      spend_work(set->ranges().size() * sizeof(CharacterSet::Range));
      ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
    } else {
      ranges.push_back({std::get<char32_t>(item), std::get<char32_t>(item)});
    }
  }

  // In JavaScript, a ']' at the start of a class closes it. Python's []a] is recognized by the ']' that would
  // then be left over.
  bool starts_with_literal_bracket() const {
    if (!rest_.starts_with(']')) return false;
    std::size_t i = 1;
    while (i < rest_.size() && rest_[i] != '[' && rest_[i] != ']') i += rest_[i] == '\\' ? 2 : 1;
    return i < rest_.size() && rest_[i] == ']';
  }

  CharacterSet character_class() {
    const bool negated = take("^");
    std::vector<CharacterSet::Range> ranges;
    if (starts_with_literal_bracket()) append(take_character(), ranges);
    while (!take("]")) {
      const ClassItem first = class_item();
      append(first, ranges);
      if (rest_.starts_with("-]") || !take("-")) continue;
      const ClassItem last = class_item();
      const auto* from = std::get_if<char32_t>(&first);
      const auto* to = std::get_if<char32_t>(&last);
      if (from != nullptr && to != nullptr) {
        if (*from > *to) fail("the range from {} to {} is out of order", quoted(*from), quoted(*to));
        ranges.push_back({*from, *to});
      } else {
        append(U'-', ranges);
        append(last, ranges);
      }
    }
    const CharacterSet set = cased(CharacterSet(std::move(ranges)));
    return negated ? ~set : set;
  }

  ClassItem class_item() {
    if (rest_.empty()) fail("a character class lacks its ']'");
    if (take("\\b")) return U'\b';
    if (take("\\")) return escape();
    if (auto set = take_posix_class()) return *std::move(set);
    return take_character();
  }

  std::optional<CharacterSet> take_posix_class() {
    if (!rest_.starts_with("[:")) return std::nullopt;
    if (take("[:punct:]")) return set_of_ranges(U"!/:@[`{~");  // Unicode's class lacks the symbols.
    for (const std::string_view name : {"alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph",
                                        "lower", "print", "space", "upper", "word", "xdigit"}) {
      if (take(fmt::format("[:{}:]", name)))
        return *CharacterSet::of_property(name) & CharacterSet({{0, 0x7F}});
    }
    return std::nullopt;
  }

  // Reads what follows a backslash.
  ClassItem escape() {
    if (rest_.empty()) fail("a backslash ends the pattern");
    if (const auto code = take_number(8, 1, next_is_one_of("0123") ? 3 : 2))
      return static_cast<char32_t>(*code);
    // These escapes have a meaning in other dialects, and whoever writes one does not mean the letter.
    if (next_is_one_of("GHKNQRXh")) fail("the escape '\\{}' is not supported", rest_[0]);
    const char32_t letter = take_character();
    switch (letter) {
      case 'd': return set_of_ranges(U"09");
      case 'D': return ~set_of_ranges(U"09");
      case 's': return space_characters();
      case 'S': return ~space_characters();
      case 'w': return word_characters();
      case 'W': return ~cased(word_characters());
      case 'p': return property();
      case 'P': return ~property();
      case 'f': return U'\f';
      case 'n': return U'\n';
      case 'r': return U'\r';
      case 't': return U'\t';
      case 'v': return U'\v';
      case 'c': return control_character();
      case 'x': return take_code(2).value_or(letter);
      case 'u': return take_utf16().value_or(letter);
      case 'U': return take_code(8).value_or(letter);
      default: return letter;
    }
  }

  char32_t control_character() {
    const char32_t letter = rest_.empty() ? 0 : take_character() | 0x20;
    if (letter < 'a' || letter > 'z') fail("'\\c' lacks its letter");
    return letter % 32;
  }

  // Takes `digits` hexadecimal digits, or any number of them in braces.
  std::optional<char32_t> take_code(std::size_t digits) {
    const bool has_braces = take("{");
    const auto code = has_braces ? take_number(16, 1, rest_.size()) : take_number(16, digits, digits);
    if (has_braces && !(code && take("}"))) fail("an escape has no hexadecimal number between its braces");
    if (code > std::int32_t{CharacterSet::kLast}) fail("an escape is beyond U+10FFFF");
    return code;
  }

  std::optional<char32_t> take_utf16() {
    const std::optional<char32_t> high = take_code(4);
    if (!high || *high < 0xD800 || *high > 0xDBFF) return high;
    const std::string_view before = rest_;
    const std::int32_t low = take("\\u") ? take_number(16, 4, 4).value_or(0) : 0;
    if (low >= 0xDC00 && low <= 0xDFFF) return 0x10000 + ((*high - 0xD800) << 10) + (low - 0xDC00);
    rest_ = before;
    return high;
  }

  CharacterSet property() {
    std::string_view name;
    if (take("{")) {
      name = take_through('}', "a Unicode property");
    } else if (next_is_one_of("CLMNPSZ")) {
      name = std::exchange(rest_, rest_.substr(1)).substr(0, 1);
    }
    for (const std::string_view prefix : {"General_Category=", "gc=", "Script=", "sc="})
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    if (std::ranges::any_of(name, [](char byte) { return byte < ' ' || byte > '~'; }) || name.empty())
      fail("'\\p' lacks the name of a Unicode property");
    std::optional<CharacterSet> set = CharacterSet::of_property(name);
    if (!set) fail("the Unicode property '{:.60}' is not supported", name);
    return *std::move(set);
  }

  std::string_view rest_;
  Flags flags_;
  RegexTree tree_;
  std::map<CharacterSet, NodeId> character_nodes_;
};

}  // namespace

RegexTree parse_regex(std::string_view pattern) {
  if (!utf8::is_valid(pattern)) fail("the pattern is not valid UTF-8");
  return RegexParser(pattern).parse();
}

}  // namespace moesaic
