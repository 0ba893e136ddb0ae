#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {

Metaspace::Metaspace(const JsonView& setting)
    : mark_(read_character(setting["replacement"])), prepend_(read_prepend(setting)) {}

Metaspace::Prepend Metaspace::read_prepend(const JsonView& setting) {
  // This is the older spelling.
  if (!setting["add_prefix_space"].boolean().value_or(true)) return Prepend::Never;
  const JsonView scheme = setting["prepend_scheme"];
  if (!scheme || scheme.required_string() == "always") return Prepend::Always;
  if (scheme.required_string() == "first") return Prepend::First;
  if (scheme.required_string() == "never") return Prepend::Never;
  scheme.reject("not supported");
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
