#include "text/tokenizer/piece_decoder.h"

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

using DecodingStep = std::function<std::string(std::string_view, bool)>;

std::string separate_with_spaces(std::string_view piece, bool opens_text) {
  return std::string(opens_text ? "" : " ").append(piece);
}

// An added token may be written outside the alphabet.
std::string byte_level(std::string_view piece, bool) {
  return from_byte_alphabet(piece).value_or(std::string(piece));
}

std::string byte_fallback(std::string_view piece, bool) {
  const auto byte = from_byte_piece(piece);
  return byte ? std::string(1, *byte) : std::string(piece);
}

DecodingStep replace(const JsonView& setting) {
  return [pattern = Pattern::read(setting["pattern"]), content = setting["content"].required_string()](
             std::string_view piece, bool) { return pattern.replace(piece, content); };
}

DecodingStep metaspace(const JsonView& setting) {
  return [marks = Metaspace(setting)](std::string_view piece, bool opens_text) {
    return marks.restore_spaces(piece, opens_text);
  };
}

// A lone byte from byte fallback is not text yet, and no pattern applies to it.
DecodingStep on_text_only(DecodingStep step) {
  return [step = std::move(step)](std::string_view piece, bool opens_text) {
    return utf8::is_valid(piece) ? step(piece, opens_text) : std::string(piece);
  };
}

// Strips every piece or, once they are joined, the whole text.
DecodingStep strip(const JsonView& setting, bool joined) {
  const double start = setting["start"].number().value_or(0);
  const double stop = setting["stop"].number().value_or(0);
  if (joined && (start > 1 || stop > 0))
    setting.reject("only the first character of the joined text can be stripped");
  return [content = read_character(setting["content"]), start, stop, joined](std::string_view piece,
                                                                             bool opens_text) {
    if (joined && !opens_text) return std::string(piece);
    for (int i = 0; i < start && piece.starts_with(content); ++i) piece.remove_prefix(content.size());
    for (int i = 0; i < stop && piece.ends_with(content); ++i) piece.remove_suffix(content.size());
    return std::string(piece);
  };
}

DecodingStep read_piecewise_step(const JsonView& setting) {
  const std::string& type = setting["type"].required_string();
  if (type == "ByteLevel") return on_text_only(byte_level);
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Replace") return on_text_only(replace(setting));
  if (type == "Metaspace") return metaspace(setting);
  setting["type"].reject("not supported");
}

}  // namespace

PieceDecoder::PieceDecoder(const JsonView& setting) {
  if (!setting) steps_.push_back(separate_with_spaces);
  bool joined = false;
  for (const JsonView& step : pipeline_steps(setting, "decoders")) {
    const std::string& type = step["type"].required_string();
    if (type == "Strip") {
      steps_.push_back(strip(step, joined));
    } else if (type != "Fuse") {
      steps_.push_back(read_piecewise_step(step));
      if (joined) step["type"].reject("not supported after the pieces are joined");
    }
    if (type == "Fuse" || type == "ByteLevel") joined = true;
    if (type == "ByteFallback") replacement_ = utf8::Replacement::PerByte;
  }
}

std::string PieceDecoder::bytes(std::string_view piece, bool opens_text) const {
  std::string result(piece);
  for (const DecodingStep& step : steps_) result = step(result, opens_text);
  return result;
}

}  // namespace moesaic
