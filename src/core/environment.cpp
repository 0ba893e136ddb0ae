#include "core/environment.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/text.h"

namespace moesaic::environment {

void read(const char* name, const std::function<void(const std::string&)>& apply, IfEmpty if_empty) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  if (text == nullptr || (*text == '\0' && if_empty == IfEmpty::Skip)) return;
  try {
    apply(text);
  } catch (const Error& fault) {
    fail("{}: {}", name, fault.what());
  }
}

std::optional<std::string> value(std::initializer_list<const char*> names) {
  std::optional<std::string> found;
  for (const char* name : names) {
    if (!found) read(name, [&](const std::string& text) { found = text; });
  }
  return found;
}

bool switched_on(std::initializer_list<const char*> names) {
  const std::string text = value(names).value_or("");
  const auto words = {"1", "on", "yes", "true"};
  return std::ranges::any_of(words, [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

std::optional<double> seconds(const char* name) {
  const auto text = value({name});
  if (!text) return std::nullopt;
  const double number = parse_whole<double>(*text).value_or(-1);
  if (!(number >= 0)) {
    fail("{} must be a number of seconds, not '{}'", name, *text);
  }
  return number;
}

std::vector<std::string> names() {
  std::vector<std::string> found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals < text.size() - 1) found.emplace_back(text.substr(0, equals));
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace moesaic::environment
