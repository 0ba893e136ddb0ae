#include "backend/cpu/instruction_sets.h"

#include <algorithm>
#include <string>

#include "core/error.h"

namespace moesaic::cpu {

// clang-format off
namespace avx512_vnni { extern const KernelSet kKernels; }
namespace avx2 { extern const KernelSet kKernels; }
namespace portable { extern const KernelSet kKernels; }
// clang-format on

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets{
#ifdef __x86_64__
      {"avx512-vnni", &avx512_vnni::kKernels,
       __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni")},
      {"avx2", &avx2::kKernels,
       __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")},
#endif
      {"portable", &portable::kKernels, true},
  };
  return sets;
}

const InstructionSet& find_instruction_set(std::string_view name) {
  std::string choices = "auto";
  for (const InstructionSet& set : instruction_sets()) {
    if (!set.supported) continue;
    if (name == "auto" || name == set.name) return set;
    choices += fmt::format(", {}", set.name);
  }
  const bool known = std::ranges::count(instruction_sets(), name, &InstructionSet::name) > 0;
  fail("--isa {}: {}; choose from {}", name, known ? "this processor lacks it" : "unknown instruction set",
       choices);
}

}  // namespace moesaic::cpu
