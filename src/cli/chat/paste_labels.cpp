#include "cli/chat/paste_labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

// A label's character is this plus its ASCII code. Icon fonts do not use the end of the last plane.
constexpr char32_t kLabelCodes = 0x10FF00;

bool is_label_code(char32_t code) { return code >= kLabelCodes + ' ' && code <= kLabelCodes + '~'; }

}  // namespace

std::string PasteLabels::legible(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const char32_t code = utf8::pop_front(text);
    utf8::append(shown, is_label_code(code) ? code - kLabelCodes : code);
  }
  return shown;
}

std::string PasteLabels::fold(std::string paste) {
  const auto lines = std::ranges::count(trim_end(paste), '\n') + 1;
  const std::string size = lines > 1 ? fmt::format("{} lines", lines) : fmt::format("{} bytes", paste.size());
  std::string label;
  for (const char letter : fmt::format("[Paste {}: {}]", folded_.size() + 1, size))
    utf8::append(label, kLabelCodes + static_cast<char32_t>(letter));
  folded_.push_back({label, std::move(paste)});
  return label;
}

std::string PasteLabels::expand(std::string_view text) const {
  std::string whole;
  while (!text.empty()) {
    const Folded* const folded = label_at_start(text);
    whole += folded != nullptr ? std::string_view(folded->paste) : text.substr(0, 1);
    text.remove_prefix(folded != nullptr ? folded->label.size() : 1);
  }
  return whole;
}

PasteLabels::Line PasteLabels::mended(const Line& line, bool prefers_start) const {
  Line result;
  for (std::size_t start = 0; start < line.text.size();) {
    const std::string_view rest = std::string_view(line.text).substr(start);
    const Folded* const folded = label_at_start(rest);
    const utf8::Character character = utf8::first(rest);
    const std::size_t size = folded != nullptr ? folded->label.size() : character.size;
    if (folded != nullptr || !is_label_code(character.code)) result.text += rest.substr(0, size);
    if (line.cursor >= start + (prefers_start ? size : 1)) result.cursor = result.text.size();
    start += size;
  }
  return result;
}

const PasteLabels::Folded* PasteLabels::label_at_start(std::string_view text) const {
  const auto found =
      std::ranges::find_if(folded_, [&](const Folded& one) { return text.starts_with(one.label); });
  return found == folded_.end() ? nullptr : &*found;
}

}  // namespace moesaic
