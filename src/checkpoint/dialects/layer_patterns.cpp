#include "checkpoint/dialects/layer_patterns.h"

#include <oniguruma.h>

#include <array>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::string_view kRegexPrefix = "re:";

const OnigUChar* as_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

[[noreturn]] void fail_on(std::string_view entry, int status, OnigErrorInfo* details = nullptr) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message;
  const int size = onig_error_code_to_str(message.data(), status, details);
  fail("quantization_config has the bad pattern {:?}: {}", entry,
       std::string(message.begin(), message.begin() + size));
}

}  // namespace

void LayerPatterns::add(const std::string& entry, int value) {
  if (!entry.starts_with(kRegexPrefix)) {
    names_[entry] = value;
    return;
  }
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int status =
      onig_new(&compiled, as_bytes(entry.data() + kRegexPrefix.size()), as_bytes(entry.data() + entry.size()),
               ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_PYTHON, &details);
  if (status != ONIG_NORMAL) fail_on(entry, status, &details);
  regexes_[entry] = {{compiled, onig_free}, value};
}

std::optional<int> LayerPatterns::find(std::string_view name) const {
  if (const auto entry = names_.find(name); entry != names_.end()) return entry->second;
  const OnigUChar* begin = as_bytes(name.data());
  for (const auto& [entry, regex] : regexes_) {
    const int status =
        onig_match(regex.compiled.get(), begin, begin + name.size(), begin, nullptr, ONIG_OPTION_NONE);
    if (status >= 0) return regex.value;
    if (status != ONIG_MISMATCH) fail_on(entry, status);
  }
  return std::nullopt;
}

std::optional<int> LayerPatterns::find_class(std::string_view name) const {
  const auto entry = names_.find(name);
  return entry != names_.end() ? std::optional(entry->second) : std::nullopt;
}

}  // namespace moesaic
