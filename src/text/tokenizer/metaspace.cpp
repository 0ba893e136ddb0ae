#include "text/tokenizer/metaspace.h"

namespace moesaic {

Metaspace::Metaspace(const Setting& setting)
    : mark_(setting["replacement"].character()), prepend_(read_prepend(setting)) {}

Metaspace::Prepend Metaspace::read_prepend(const Setting& setting) {
  if (!setting["add_prefix_space"].flag_or(true)) return Prepend::Never;  // the older spelling
  const Setting scheme = setting["prepend_scheme"];
  if (!scheme || scheme.text() == "always") return Prepend::Always;
  if (scheme.text() == "first") return Prepend::First;
  if (scheme.text() == "never") return Prepend::Never;
  scheme.unsupported();
}

std::string Metaspace::mark_spaces(std::string_view text, bool opens_input) const {
  std::string marked = replace_all(text, " ", mark_);
  const bool prepend = prepend_ == Prepend::Always || (prepend_ == Prepend::First && opens_input);
  return prepend && !marked.starts_with(mark_) ? mark_ + marked : marked;
}

std::string Metaspace::restore_spaces(std::string_view piece, bool opens_text) const {
  // The first piece loses all its marks, not just a leading one.
  return replace_all(piece, mark_, opens_text && prepend_ != Prepend::Never ? "" : " ");
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
  return result;
}

}  // namespace moesaic
