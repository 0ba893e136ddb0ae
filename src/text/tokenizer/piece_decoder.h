#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_view.h"
#include "core/utf8.h"

namespace moesaic {

// A PieceDecoder is the `decoder` of tokenizer.json, as a function of one piece. Streaming needs that, so a
// step that looks at the joined text is refused, unless it only strips the first character.
class PieceDecoder {
 public:
  explicit PieceDecoder(const JsonView& setting);

  std::string bytes(std::string_view piece, bool opens_text) const;
  utf8::Replacement replacement() const { return replacement_; }

 private:
  std::vector<std::function<std::string(std::string_view piece, bool opens_text)>> steps_;
  utf8::Replacement replacement_ = utf8::Replacement::PerCharacter;
};

}  // namespace moesaic
