#include "flags/parser/configure.h"

#include <algorithm>
#include <optional>

#include "core/error.h"

namespace moesaic {
namespace {

// A negative number is a value, and so is a phrase.
bool is_flag(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  return name.size() > 1 && name[0] == '-' && std::string_view("0123456789.").find(name[1]) == name.npos &&
         name.find_first_of(" \n") == name.npos;
}

struct SplitWord {
  std::string name;
  std::optional<std::string> value;
};

// Takes --flag=value apart, and -O3.
SplitWord split_flag(const FlagTable& table, const std::string& word) {
  const std::string letter = word.substr(0, 2);
  const bool fused =
      table.has_exactly(letter) && !table.has_exactly(word.substr(0, word.find_first_of(".=")));
  if (fused) return {letter, word.substr(2)};
  const std::size_t equals = word.find('=');
  if (equals == word.npos) return {word};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

// Takes one flag and its values off the front of `words`.
FlagUse take_flag(const FlagTable& table, std::span<const std::string>& words) {
  const auto [name, attached] = split_flag(table, words.front());
  words = words.subspan(1);
  FlagUse use = table.find(name);
  if (!use.flag->takes_value()) {
    if (attached) fail("{} takes no value", use.label);
    use.values = {use.negated ? "false" : "true"};
    return use;
  }
  if (attached) use.values.push_back(*attached);
  while (!words.empty() && !is_flag(words.front()) &&
         (use.values.empty() || use.flag->form == Flag::Form::List)) {
    use.values.push_back(words.front());
    words = words.subspan(1);
  }
  if (use.values.empty() && use.flag->form == Flag::Form::Optional) use.values = {"true"};
  if (use.values.empty()) fail("{} needs a value: {}", use.label, use.flag->value_name);
  return use;
}

// Gives the loose words to the positional flags that were not given by name.
void place_positionals(const FlagTable& table, std::span<const std::string> loose,
                       std::vector<FlagUse>& uses) {
  for (const Flag* flag : table.positionals()) {
    if (loose.empty() || std::ranges::count(uses, flag, &FlagUse::flag) > 0) continue;
    uses.push_back({.flag = flag, .label = split(flag->names, ',').front(), .values = {loose.front()}});
    loose = loose.subspan(1);
  }
  if (!loose.empty()) fail("unexpected argument '{}'; see --help", loose.front());
}

}  // namespace

std::vector<FlagUse> read_arguments(const FlagTable& table, std::span<const std::string> words,
                                    const Diagnostics& diagnostics) {
  // The shell leaves a lone backslash if a script's last line ends in one.
  if (!words.empty() && words.back() == "\\") words = words.first(words.size() - 1);
  // In a script with CRLF line endings the shell has ended the command at its first line, so the rest of its
  // flags are missing.
  if (!words.empty() && words.back().ends_with('\r')) {
    diagnostics.attempt([] {
      fail("the last argument ends in a carriage return: save the launch script with LF line endings");
    });
    return {};
  }

  std::vector<FlagUse> uses;
  std::vector<std::string> loose;
  while (!words.empty() && words.front() != "--") {
    if (!is_flag(words.front())) {
      loose.push_back(words.front());
      words = words.subspan(1);
    } else if (!diagnostics.attempt([&] { uses.push_back(take_flag(table, words)); })) {
      // The words after a flag that is not understood may be its values.
      while (!words.empty() && !is_flag(words.front())) words = words.subspan(1);
    }
  }
  if (!words.empty()) loose.insert(loose.end(), words.begin() + 1, words.end());
  diagnostics.attempt([&] { place_positionals(table, loose, uses); });
  return uses;
}

}  // namespace moesaic
