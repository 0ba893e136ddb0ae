#include "text/tokenizer/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/memory/memory_budget.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

// `memory` covers the codes as their vector grows, and the composed copy and the text that are made from
// them.
Codes decompose(std::string_view text, bool compatible, MemoryLease& memory) {
  constexpr std::size_t kBytesPerCode = 3 * sizeof(utf8proc_int32_t);
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the longest decomposition.
  Codes codes;
  memory.cover(text.size() * kBytesPerCode);
  codes.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = utf8::first(text);
    text.remove_prefix(size);
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    memory.cover((codes.size() + parts.size()) * kBytesPerCode);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  return codes;
}

// utf8proc_map would do this too, but in time quadratic in the length of a run of marks.
void order_marks(Codes& codes) {
  const auto combining_class = [](utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::ranges::find_if(run, codes.end(), combining_class);
    const auto end = std::ranges::find(run, codes.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
}

Codes compose(Codes codes) {
  // utf8proc 2.8 takes this vowel for an empty final consonant and drops it after a syllable. It composes
  // with nothing, so the text can be cut before it.
  constexpr utf8proc_int32_t kHangulOYae = 0x11A7;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  Codes composed;
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find(run + 1, codes.end(), kHangulOYae);
    const auto count = utf8proc_normalize_utf32(&*run, end - run, options);
    composed.insert(composed.end(), run, run + count);
    run = end;
  }
  return composed;
}

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);

  MemoryLease memory;
  Codes codes = decompose(text, form == NormalForm::Nfkc || form == NormalForm::Nfkd, memory);
  order_marks(codes);
  if (form == NormalForm::Nfc || form == NormalForm::Nfkc) codes = compose(std::move(codes));
  std::string normal;
  for (const auto code : codes) utf8::append(normal, code);
  return normal;
}

std::string to_lowercase(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const auto [code, size] = utf8::first(text);
    text.remove_prefix(size);
    utf8::append(lower, utf8proc_tolower(code));
    if (code == U'İ') lower += "\u0307";  // Only this letter has a lower case of two characters.
  }
  return lower;
}

}  // namespace moesaic
