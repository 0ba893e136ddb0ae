#pragma once

#include <memory>
#include <vector>

#include "flags/parser/flag_table.h"

namespace moesaic {

// A command throws this to exit with 1 when its output has already said why.
struct FailureReported {};

// A command is what the first word after `moesaic` selects.
class Command {
 public:
  virtual ~Command() = default;

  // The flags write into this object.
  virtual std::vector<FlagGroup> flags() = 0;
  // Throws an Error for a fault that the user can mend.
  virtual void run() = 0;
  // This is called in place of run() if the command line is at fault, once that has been logged.
  virtual void run_despite(const BadFlags& /*bad*/) {}
};

// Each command is a file in cli/commands.
std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_chat_command();
std::unique_ptr<Command> make_download_command();
std::unique_ptr<Command> make_eval_command();
std::unique_ptr<Command> make_inspect_command();
std::unique_ptr<Command> make_quantize_command();
std::unique_ptr<Command> make_run_batch_command();
std::unique_ptr<Command> make_serve_command();

}  // namespace moesaic
