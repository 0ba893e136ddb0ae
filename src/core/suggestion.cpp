#include "core/suggestion.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <ranges>

namespace moesaic {
namespace {

constexpr std::size_t kMaxTypos = 3;
constexpr std::size_t kMinSharedBeginning = 4;
constexpr std::size_t kMaxSuggestions = 3;

// Case, and the choice between a dash and an underscore, count for nothing.
std::string folded(std::string_view word) {
  std::string result(word);
  std::ranges::transform(result, result.begin(),
                         [](unsigned char letter) { return letter == '_' ? '-' : std::tolower(letter); });
  return result;
}

// Returns the optimal string alignment distance: Levenshtein's, with a swap of neighbours as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<std::size_t>> cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t i = 0; i <= from.size(); ++i) {
    for (std::size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t replacement = from[i - 1] == to[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + replacement});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

// A longer word may have more typos.
std::size_t allowed_typos(std::size_t length) {
  if (length < 3) return 0;
  if (length < 6) return 1;
  return length < 16 ? 2 : kMaxTypos;
}

// Returns nothing if the words are not alike. A shared beginning ranks after any typo.
std::optional<std::size_t> unlikeness(const std::string& typed, const std::string& choice) {
  const std::size_t shorter = std::min(typed.size(), choice.size());
  const std::size_t surplus = std::max(typed.size(), choice.size()) - shorter;
  if (const std::size_t allowed = allowed_typos(typed.size()); surplus <= allowed) {
    if (const std::size_t edits = edit_distance(typed, choice); edits <= allowed) return edits;
  }
  if (shorter >= kMinSharedBeginning && (typed.starts_with(choice) || choice.starts_with(typed)))
    return kMaxTypos + surplus;
  return std::nullopt;
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& choices) {
  const std::string word = folded(typed);
  std::map<std::size_t, std::vector<std::string_view>> ranked;
  for (const std::string& choice : choices) {
    if (const auto rank = unlikeness(word, folded(choice))) ranked[*rank].push_back(choice);
  }
  if (ranked.empty() || ranked.begin()->second.size() > kMaxSuggestions) return "";
  return fmt::format("; did you mean {}?", fmt::join(ranked.begin()->second, " or "));
}

std::string did_you_mean(std::string_view typed, std::string_view listed) {
  std::vector<std::string> choices;
  for (const auto choice : std::views::split(listed, std::string_view(", ")))
    choices.emplace_back(choice.begin(), choice.end());
  return did_you_mean(typed, choices);
}

}  // namespace moesaic
