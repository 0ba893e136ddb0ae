#include "flags/parser/configure.h"

#include <algorithm>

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
  std::vector<std::string> faults;
  const std::vector<FlagUse> given = read_arguments(table, words, Diagnostics(faults));

  const Flag* const config = table.find("--config").flag;
  std::vector<FlagUse> from_file;
  std::vector<std::string> file_faults;
  const Diagnostics of_file(file_faults);
  of_file.attempt([&] {
    if (const auto use = std::ranges::find(given, config, &FlagUse::flag); use != given.end())
      from_file = read_config_file(table, use->values.front(), of_file);
  });
  if (std::ranges::count(given, config, &FlagUse::flag) +
          std::ranges::count(from_file, config, &FlagUse::flag) >
      1) {
    file_faults.emplace_back("only one file may be given");
  }
  for (const std::string& fault : file_faults) faults.push_back("--config: " + fault);
  table.apply(given, from_file, std::move(faults));
}

}  // namespace moesaic
