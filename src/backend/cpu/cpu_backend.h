#pragma once

#include <memory>
#include <string>

#include "backend/cpu/isa/instruction_sets.h"
#include "core/threads/thread_pool.h"
#include "program/backend.h"

namespace moesaic::cpu {

// The threads of a pool walk a list together, and meet at a barrier after each stage. With
// Dispatch::Eager they instead return to the caller after each op.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const InstructionSet& instruction_set, int threads, LaunchMode dispatch = LaunchMode::Replay,
             PrefetchPolicy prefetch = fastest_prefetch_policy())
      : instruction_set_(instruction_set), threads_(threads), dispatch_(dispatch), prefetch_(prefetch) {}

  std::string name() const override { return std::string(instruction_set_.name); }
  bool runs_fused_ops() const override { return true; }
  std::unique_ptr<Executable> bind(Plan plan, WeightLayout layout) override;

 private:
  InstructionSet instruction_set_;
  ThreadPool threads_;
  LaunchMode dispatch_;
  PrefetchPolicy prefetch_;
};

}  // namespace moesaic::cpu
