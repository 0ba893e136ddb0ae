#pragma once

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace moesaic {

// Returns all texts of at most `max` of the letters, the shorter first.
inline std::vector<std::string> all_texts(const std::vector<std::string>& letters, int max) {
  std::vector<std::string> texts = {""};
  for (std::size_t begin = 0; max > 0; --max) {
    for (const std::size_t end = texts.size(); begin < end; ++begin)
      for (const std::string& letter : letters) texts.push_back(texts[begin] + letter);
  }
  return texts;
}

inline std::string pick(std::mt19937& random, const std::vector<std::string>& choices) {
  return choices[random() % choices.size()];
}

// The pattern means the same to JavaScript and to Oniguruma in a text of one line, provided that its counts
// are `unrolled`: Oniguruma leaves a counted loop at its first empty turn.
inline std::string random_pattern(std::mt19937& random, int depth, bool unrolled = false) {
  std::string pattern;
  for (unsigned parts = 1 + random() % 3; parts > 0; --parts) {
    const unsigned kind = random() % (depth > 0 ? 10 : 6);
    if (kind == 0) {
      pattern += pick(random, {"^", "$", "\\b", "\\B", "(?<=a)", "(?<![ab])"});
      continue;
    }
    std::string atom = kind < 6 ? pick(random, {"a", "a", "b", "[ab]", "[^a]", ".", "\\w", " "})
                                : random_pattern(random, depth - 1, unrolled);
    if (kind == 6) {
      pattern += pick(random, {"(?=", "(?!"}) + atom + ")";
      continue;
    }
    if (kind > 7) atom += "|" + random_pattern(random, depth - 1, unrolled);
    if (kind > 6) atom = "(?:" + atom + ")";
    static const std::vector<std::pair<std::string, std::string>> kRepeats = {{"{0}", "{0}"},
                                                                              {"{0}", "{0}"},
                                                                              {"{0}", "{0}"},
                                                                              {"{0}*", "{0}*"},
                                                                              {"{0}+", "{0}{0}*"},
                                                                              {"{0}?", "{0}?"},
                                                                              {"{0}*?", "{0}*?"},
                                                                              {"{0}{{2}}", "{0}{0}"},
                                                                              {"{0}{{0,2}}", "{0}?{0}?"},
                                                                              {"{0}{{1,3}}", "{0}{0}?{0}?"},
                                                                              {"{0}{{2,}}", "{0}{0}{0}*"}};
    const auto& [counted, written_out] = kRepeats[random() % kRepeats.size()];
    pattern += fmt::format(fmt::runtime(unrolled ? written_out : counted), atom);
  }
  return pattern;
}

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace moesaic
