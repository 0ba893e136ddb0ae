#include "backend/cpu/isa/instruction_sets.h"

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <string>

#include "backend/cpu/isa/extensions/extension.h"
#include "core/error.h"
#include "core/suggestion.h"

namespace moesaic::cpu {

// clang-format off
namespace portable { extern const KernelSet kKernels; }
namespace avx2 { extern const KernelSet kKernels; }
namespace avx_vnni { extern const IsaExtension kExtension; }
namespace avx512 { extern const KernelSet kKernels; }
namespace avx512_vnni { extern const IsaExtension kExtension; }
namespace avx512_bf16 { extern const IsaExtension kExtension; }
namespace amx { extern const IsaExtension kExtension; }
namespace neon { extern const KernelSet kKernels; }
namespace neon_dot { extern const IsaExtension kExtension; }
namespace neon_i8mm { extern const IsaExtension kExtension; }
namespace neon_bf16 { extern const IsaExtension kExtension; }
// clang-format on

namespace {

template <typename Pointer>
void replace(Pointer& entry, Pointer added) {
  if (added != nullptr) entry = added;
}

template <const KernelSet& Base, const IsaExtension&... Added>
const KernelSet* extended() {
  static const KernelSet kernels = [] {
    KernelSet merged = Base;
    for (const IsaExtension* extension : {&Added...}) {
      replace(merged.matmul, extension->matmul);
      replace(merged.bf16_matmul, extension->bf16_matmul);
      replace(merged.blockings, extension->blockings);
      replace(merged.pair_attention, extension->pair_attention);
      replace(merged.spin_int8, extension->spin_int8);
    }
    return merged;
  }();
  return &kernels;
}

[[maybe_unused]] std::string_view needs(bool present) { return present ? "" : "this processor lacks it"; }

#if defined(__x86_64__)

// The tiles enlarge every signal frame, so Linux 5.16 and later want a process to ask for them, once for all
// its threads. Older kernels and some sandboxes refuse.
std::string_view request_tiles() {
  constexpr long kTileData = 18;  // the state's number in XSAVE
  return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, kTileData) == 0 ? ""
                                                                      : "Linux refuses this process its use";
}

std::vector<InstructionSet> detect() {
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl");
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  const bool has_bf16 =
      has_vnni && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bf16");
  const bool has_amx = has_bf16 && __builtin_cpu_supports("amx-tile") && __builtin_cpu_supports("amx-int8") &&
                       __builtin_cpu_supports("amx-bf16");
  return {
      {"amx", extended<avx512::kKernels, avx512_vnni::kExtension, amx::kExtension>(),
       has_amx ? request_tiles() : needs(false)},
      {"avx512-bf16", extended<avx512::kKernels, avx512_vnni::kExtension, avx512_bf16::kExtension>(),
       needs(has_bf16)},
      {"avx512-vnni", extended<avx512::kKernels, avx512_vnni::kExtension>(), needs(has_vnni)},
      {"avx512", &avx512::kKernels, needs(has_avx512)},
      {"avx-vnni", extended<avx2::kKernels, avx_vnni::kExtension>(),
       needs(has_avx2 && __builtin_cpu_supports("avxvnni"))},
      {"avx2", &avx2::kKernels, needs(has_avx2)},
      {"portable", &portable::kKernels},
  };
}

#elif defined(__aarch64__)

std::vector<InstructionSet> detect() {
  const bool has_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool has_i8mm = has_dot && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  const bool has_bf16 = has_i8mm && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
  return {
      {"neon-bf16", extended<neon::kKernels, neon_i8mm::kExtension, neon_bf16::kExtension>(),
       needs(has_bf16)},
      {"neon-i8mm", extended<neon::kKernels, neon_i8mm::kExtension>(), needs(has_i8mm)},
      {"neon-dot", extended<neon::kKernels, neon_dot::kExtension>(), needs(has_dot)},
      {"portable", &portable::kKernels},
  };
}

#else

std::vector<InstructionSet> detect() { return {{"portable", &portable::kKernels}}; }

#endif

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = detect();
  return sets;
}

const InstructionSet& find_instruction_set(std::string_view name) {
  std::string choices = "auto";
  std::string_view obstacle = "unknown instruction set";
  bool is_known = false;
  for (const InstructionSet& set : instruction_sets()) {
    if (set.supported()) {
      if (name == "auto" || name == set.name) return set;
      choices += fmt::format(", {}", set.name);
    } else if (name == set.name) {
      obstacle = set.obstacle;
      is_known = true;
    }
  }
  fail("--isa {}: {}; choose from {}{}", name, obstacle, choices,
       is_known ? "" : did_you_mean(name, choices));
}

}  // namespace moesaic::cpu
