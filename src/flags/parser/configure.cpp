#include "flags/parser/configure.h"

#include <algorithm>

#include "core/error.h"

namespace moesaic {

std::vector<FlagGroup> with_config_flag(std::vector<FlagGroup> groups) {
  groups.insert(
      groups.begin(),
      {"Flags from a file",
       {{"--config", "FILE", "A YAML map of long flag names to values, which the command line overrides",
         [](const std::string&) {}}}});
  return groups;
}

void configure(std::vector<FlagGroup> groups, std::span<const std::string> words) {
  const FlagTable table(with_config_flag(std::move(groups)));
  const std::vector<FlagUse> given = read_arguments(table, words);

  const Flag* const config = table.find("--config").flag;
  std::vector<FlagUse> from_file;
  if (const auto use = std::ranges::find(given, config, &FlagUse::flag); use != given.end()) {
    try {
      from_file = read_config_file(table, use->values.front());
    } catch (const Error& fault) {
      fail("--config: {}", fault.what());
    }
  }
  if (std::ranges::count(given, config, &FlagUse::flag) +
          std::ranges::count(from_file, config, &FlagUse::flag) >
      1) {
    fail("--config: only one file may be given");
  }
  table.apply(given, from_file);
}

}  // namespace moesaic
