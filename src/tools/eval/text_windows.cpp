#include "tools/eval/text_windows.h"

#include <algorithm>

namespace moesaic {

Windows cut_into_windows(std::string_view text, const Tokenizer& tokenizer, const WindowOptions& options) {
  std::vector<TokenId> opening = tokenizer.encode("", true);
  opening.resize(!opening.empty() && opening.front() == tokenizer.bos() ? 1 : 0);
  std::vector<TokenId> tokens = tokenizer.encode(text, false);
  if (!opening.empty() && !tokens.empty() && tokens.front() == opening.front()) tokens.erase(tokens.begin());
  if (options.max_tokens && std::ssize(tokens) > *options.max_tokens) tokens.resize(*options.max_tokens);

  Windows windows;
  for (auto first = tokens.begin(); first != tokens.end();) {
    const auto last = first + std::min(options.length - std::ssize(opening), tokens.end() - first);
    std::vector<TokenId> window = opening;
    window.insert(window.end(), first, last);
    if (window.size() > 1) windows.push_back(std::move(window));
    first = last;
  }
  return windows;
}

}  // namespace moesaic
