#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <memory>

#include "cli/bench_command.h"
#include "cli/chat_command.h"
#include "cli/download_command.h"
#include "cli/eval_command.h"
#include "cli/inspect_command.h"
#include "cli/quantize_command.h"
#include "cli/serve_command.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

// A command, joined to its part of the parser.
class Subcommand {
 public:
  Subcommand(CLI::App& app, const std::string& name, const std::string& summary,
             std::unique_ptr<Command> command)
      : parser_(app.add_subcommand(name, summary)), command_(std::move(command)) {
    for (FlagGroup& group : command_->flags()) {
      for (Flag& flag : group.flags) {
        // Triggering makes each occurrence of a flag replace the one before.
        CLI::Option* const option =
            declare(flag)->group(group.title)->take_all()->trigger_on_parse(!flag.accumulates);
        flags_.emplace_back(option, std::move(flag));
      }
    }
  }

  bool chosen() const { return parser_->parsed(); }

  Command& configure() {
    for (const auto& [option, flag] : flags_) {
      try {
        for (const std::string& value : option->results()) flag.apply(value);
      } catch (const Error& fault) {
        fail("{}: {}", option->get_name(), fault.what());
      }
    }
    return *command_;
  }

 private:
  CLI::Option* declare(const Flag& flag) {
    if (flag.value_name.empty()) return parser_->add_flag(flag.names, flag.help)->disable_flag_override();
    CLI::Option* const option =
        parser_->add_option(flag.names, CLI::callback_t(), flag.help)->type_name(flag.value_name);
    return flag.takes_list ? option->expected(1, -1)->allow_extra_args() : option;
  }

  CLI::App* parser_;
  std::unique_ptr<Command> command_;
  std::vector<std::pair<const CLI::Option*, Flag>> flags_;
};

std::vector<Subcommand> add_commands(CLI::App& app) {
  std::vector<Subcommand> commands;
  commands.emplace_back(app, "serve", "Serve a model over the OpenAI and vLLM HTTP API",
                        std::make_unique<ServeCommand>());
  commands.emplace_back(app, "chat", "Talk to a model in the terminal", std::make_unique<ChatCommand>());
  commands.emplace_back(app, "download", "Fetch a model into the Hugging Face cache, and print its folder",
                        std::make_unique<DownloadCommand>());
  commands.emplace_back(app, "inspect", "List a model's formats, memory and faults without loading it",
                        std::make_unique<InspectCommand>());
  commands.emplace_back(app, "quantize", "Write a float model as a quantized ModelSlim checkpoint",
                        std::make_unique<QuantizeCommand>());
  commands.emplace_back(app, "eval", "Measure perplexity, and the distance from another model or a server",
                        std::make_unique<EvalCommand>());
  commands.emplace_back(app, "bench", "Time prefill and decode beside this machine's roofline",
                        std::make_unique<BenchCommand>());
  return commands;
}

// Takes the spellings that vLLM's launch scripts use: `_` for `-` in a flag's name, and a dangling backslash.
void respell(std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments.back() == "\\") arguments.pop_back();
  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) {
      std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
    }
  }
}

// A flag comes first, since the value of an unknown one also displaces MODEL.
void reject_leftovers(const CLI::App& app) {
  std::vector<std::string> leftovers = app.remaining(true);
  std::erase(leftovers, "--");
  for (const std::string& word : leftovers) {
    if (word.starts_with('-')) fail("{} is not a supported flag; see --help", word.substr(0, word.find('=')));
  }
  if (leftovers.empty()) return;
  fail("unexpected {} '{}'; see --help", app.get_subcommands().empty() ? "command" : "argument",
       leftovers.front());
}

int report(const std::exception& fault, int status) {
  log::error("{}", printable(fault.what()));
  return status;
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  CLI::App app("moesaic serves quantized mixture-of-experts language models.", "moesaic");
  app.set_version_flag("--version", "moesaic " MOESAIC_VERSION);
  app.allow_extras()->require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  std::vector<Subcommand> commands = add_commands(app);

  Command* command = nullptr;
  try {
    respell(arguments);
    std::ranges::reverse(arguments);  // as CLI11 takes them
    app.parse(std::move(arguments));
    reject_leftovers(app);
    const auto chosen = std::ranges::find_if(commands, &Subcommand::chosen);
    if (chosen == commands.end()) fail("a command is required, as in `moesaic serve MODEL`; see --help");
    command = &chosen->configure();
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const std::exception& fault) {
    return report(fault, kMisused);
  }

  try {
    command->run();
    return 0;
  } catch (const std::exception& fault) {
    return report(fault, kFailed);
  }
}

}  // namespace moesaic
