// Prints what --isa auto chooses here, and then each instruction set with its obstacle.
// With --small-signal-stack it first gives Linux a reason to refuse AMX.
#include <fmt/core.h>

#include <array>
#include <csignal>
#include <string_view>

#include "backend/cpu/isa/instruction_sets.h"

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--small-signal-stack") {
    static std::array<std::byte, 8192> memory;  // the tiles alone fill it
    const stack_t stack{.ss_sp = memory.data(), .ss_size = memory.size()};
    if (sigaltstack(&stack, nullptr) != 0) return 1;
  }
  fmt::print("auto: {}\n", moesaic::cpu::find_instruction_set("auto").name);
  for (const moesaic::cpu::InstructionSet& set : moesaic::cpu::instruction_sets())
    fmt::print("{}: {}\n", set.name, set.supported() ? "runs" : set.obstacle);
}
