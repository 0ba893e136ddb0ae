#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "core/error.h"
#include "core/log.h"
#include "support/paths.h"

// Each fuzzer's one source file includes this header, and defines fuzz(). An Error is a proper refusal. Any
// other exception, a sanitizer's report, a broken property, a hang or too much memory is a finding.
namespace moesaic {

void fuzz(std::string_view input);

// Takes the next of an input's sections, which seeds.py joins.
inline std::string_view take_section(std::string_view& input) {
  constexpr std::string_view kSeparator = "\n--8<--\n";
  const std::string_view section = input.substr(0, input.find(kSeparator));
  input.remove_prefix(std::min(input.size(), section.size() + kSeparator.size()));
  return section;
}

inline void require(bool property) {
  if (!property) std::abort();
}

// Ignores an Error, so that one refusal does not hide what follows it.
template <typename Step>
void tolerate(Step step) {
  try {
    step();
  } catch (const Error&) {
  }
}

}  // namespace moesaic

// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  moesaic::log::set_minimum_level(moesaic::log::Level::Error);
  moesaic::tolerate([&] { moesaic::fuzz({reinterpret_cast<const char*>(bytes), size}); });
  return 0;
}
