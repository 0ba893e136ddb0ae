#include "flags/parser/configure.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/server_flags.h"
#include "flags/tables/unused_flags.h"
#include "fuzz/fuzzing.h"

// The input is a command line with a word on each line, and a YAML file. None of these flags opens a file.
void moesaic::fuzz(std::string_view input) {
  static const test::ScratchFolder folder;
  EngineOptions engine;
  ServerOptions server;
  std::vector<FlagGroup> groups = server_flags(server, engine);
  groups.insert(groups.end(), {engine_flags(engine), refused_flags(), flags_without_effect()});
  const FlagTable table(std::move(groups));

  std::vector<FlagUse> given;
  tolerate([&] { given = read_arguments(table, split(take_section(input), '\n')); });
  table.apply(given, read_config_file(table, folder.write("config.yaml", input)));
}
