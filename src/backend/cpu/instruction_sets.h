#pragma once

#include <string_view>
#include <vector>

#include "backend/cpu/kernel_set.h"

namespace moesaic::cpu {

struct InstructionSet {
  std::string_view name;
  const KernelSet* kernels;
  bool supported;  // by this processor
};

// Those in this build, fastest first.
const std::vector<InstructionSet>& instruction_sets();

// "auto" is the fastest that is supported. Throws an Error for an unknown or unsupported name.
const InstructionSet& find_instruction_set(std::string_view name);

}  // namespace moesaic::cpu
