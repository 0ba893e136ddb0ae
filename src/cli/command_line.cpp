#include "cli/command_line.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/log.h"
#include "core/suggestion.h"
#include "core/text.h"
#include "flags/parser/configure.h"
#include "flags/parser/help.h"

namespace moesaic {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

struct CommandEntry {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

constexpr std::array<CommandEntry, 8> kCommands{{
    {"serve", "Serve a model over the HTTP APIs of OpenAI, Anthropic and vLLM", make_serve_command},
    {"chat", "Talk to a model in the terminal", make_chat_command},
    {"run-batch", "Answer a file of requests in OpenAI's batch format", make_run_batch_command},
    {"download", "Fetch a model into the hub's cache, and print its folder", make_download_command},
    {"inspect", "List a model's formats, memory and faults without loading it", make_inspect_command},
    {"quantize", "Write a float model as a quantized ModelSlim checkpoint", make_quantize_command},
    {"eval", "Measure perplexity, and the distance from another model or a server", make_eval_command},
    {"bench", "Time prefill and decode beside this machine's roofline", make_bench_command},
}};

// The result's flags must not be applied, since the command that they would write into is gone.
CommandHelp help_for(const CommandEntry& entry) {
  return {entry.name, entry.summary, with_config_flag(entry.make()->flags())};
}

std::vector<CommandHelp> help_for_all() {
  std::vector<CommandHelp> commands;
  std::ranges::transform(kCommands, std::back_inserter(commands), help_for);
  return commands;
}

bool asks_for_help(std::string_view word) {
  return word == "-h" || word == "--help" || word.starts_with("--help=");
}

[[noreturn]] void fail_on_command(const std::string& typed) {
  std::vector<std::string> known{"--help", "--flag-reference", "--version"};
  for (const CommandEntry& entry : kCommands) known.emplace_back(entry.name);
  // People type `help` and `version` as if they were commands.
  std::string suggestion = did_you_mean(typed, known);
  if (suggestion.empty()) suggestion = did_you_mean("--" + typed, known);
  fail("unexpected command '{}'{}", typed, suggestion.empty() ? "; see --help" : suggestion);
}

// Returns the command to run; or null if the arguments only asked for some text, which is printed.
std::unique_ptr<Command> interpret(std::span<const std::string> arguments) {
  if (arguments.empty()) fail("a command is required, as in `moesaic serve MODEL`; see --help");
  const std::string& first = arguments.front();
  const auto* const entry = std::ranges::find(kCommands, first, &CommandEntry::name);
  if (asks_for_help(first)) {
    print_output("{}", program_help(help_for_all()));
  } else if (first == "--flag-reference") {
    print_output("{}", flag_reference(help_for_all()));
  } else if (first == "-v" || first == "--version") {
    print_output("moesaic {}\n", MOESAIC_VERSION);
  } else if (entry == kCommands.end()) {
    fail_on_command(first);
  } else if (std::ranges::any_of(arguments, asks_for_help)) {
    print_output("{}", command_help(help_for(*entry)));
  } else {
    return entry->make();
  }
  return nullptr;
}

int report(const std::exception& fault, int status) {
  log::error("{}", printable(fault.what()));
  return status;
}

}  // namespace

int run_command_line(const std::vector<std::string>& arguments) {
  std::unique_ptr<Command> command;
  std::optional<BadFlags> bad_flags;
  try {
    guard_standard_streams();
    command = interpret(arguments);
    if (command) configure(command->flags(), std::span(arguments).subspan(1));
  } catch (const BadFlags& fault) {
    report(bad_flags.emplace(fault), kMisused);
  } catch (const OutputLost& fault) {
    return report(fault, kFailed);
  } catch (const std::exception& fault) {
    return report(fault, kMisused);
  }

  try {
    if (bad_flags) {
      command->run_despite(*bad_flags);
      return kMisused;
    }
    if (command) command->run();
    finish_output();
    return 0;
  } catch (const FailureReported&) {
    return kFailed;
  } catch (const std::exception& fault) {
    return report(fault, kFailed);
  }
}

}  // namespace moesaic
