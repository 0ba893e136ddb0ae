#include "flags/parser/flag.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"

namespace moesaic {

Flag toggle(std::string names, std::string help, bool& target) {
  return {std::move(names), "", std::move(help),
          [&target](const std::string& value) { target = value == "true"; }, Flag::Form::Toggle};
}

Flag inverse_toggle(std::string names, std::string help, bool& target) {
  return {std::move(names), "", std::move(help),
          [&target](const std::string& value) { target = value != "true"; }, Flag::Form::Toggle};
}

void report_no_effect(std::string_view subject, std::string_view reason) {
  log::warning("{} has no effect: {}", printable(subject), printable(reason));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

}  // namespace moesaic
