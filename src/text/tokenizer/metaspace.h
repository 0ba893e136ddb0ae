#pragma once

#include <string>
#include <string_view>

#include "core/json_view.h"

namespace moesaic {

// Metaspace is SentencePiece's way of writing a space as a visible mark, usually "▁", and of giving the first
// word one too. It is both a pre-tokenizer and a decoder.
class Metaspace {
 public:
  explicit Metaspace(const JsonView& setting);

  const std::string& mark() const { return mark_; }
  std::string mark_spaces(std::string_view text, bool opens_input) const;
  std::string restore_spaces(std::string_view piece, bool opens_text) const;

 private:
  enum class Prepend { Always, First, Never };
  static Prepend read_prepend(const JsonView& setting);

  std::string mark_;
  Prepend prepend_;
};

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace moesaic
