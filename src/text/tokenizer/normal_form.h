#pragma once

#include <string>
#include <string_view>

namespace moesaic {

enum class NormalForm { Nfc, Nfd, Nfkc, Nfkd };

// `text` is valid UTF-8.
std::string to_normal_form(std::string_view text, NormalForm form);
// Converts character by character, with no regard to context: a final "Σ" becomes "σ".
std::string to_lowercase(std::string_view text);

}  // namespace moesaic
