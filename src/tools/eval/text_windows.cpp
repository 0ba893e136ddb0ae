#include "tools/eval/text_windows.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/io/files.h"
#include "core/utf8.h"

namespace moesaic {

std::string read_text(const std::filesystem::path& path) {
  std::string bytes(utf8::without_byte_order_mark(read_file(path)));
  if (bytes.find('\0') != std::string::npos) {
    fail("{}: the file has NUL bytes, so it is UTF-16 or not text; save it as UTF-8", path.string());
  }

  std::string text;
  char previous = 0;
  for (const char byte : bytes) {
    if (byte != '\n' || previous != '\r') text += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (!utf8::is_valid(line))
      fail("{}: line {} is not UTF-8; save the file as UTF-8", path.string(), number);
  }
  if (utf8::leading_space(text) == text.size()) fail("{}: the file is empty or blank", path.string());
  return text;
}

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
