#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/cpu/isa/instruction_sets.h"
#include "backend/device.h"
#include "core/threads/thread_pool.h"
#include "program/profile.h"

namespace moesaic::cpu {

class PackedWeights;

extern const Device kDevice;

// This back end runs graphs on a pool of threads: see BoundGraph. With LaunchMode::Eager the threads return
// to the caller after each op.
class CpuBackend final : public Backend, private Profiler {
 public:
  // Without a prefetch policy, the first large model that the process loads is timed to find the fastest.
  CpuBackend(const InstructionSet& instruction_set, int threads, LaunchMode mode = LaunchMode::Replay,
             std::optional<PrefetchPolicy> prefetch = std::nullopt)
      : instruction_set_(instruction_set),
        threads_(threads),
        mode_(mode),
        tunes_prefetch_(!prefetch),
        prefetch_(prefetch.value_or(kSeveralStreams)) {}

  // Lets the matmuls of programs that are loaded from now on round their float inputs to bf16, where that is
  // faster.
  void round_matmul_inputs() { rounds_matmul_inputs_ = true; }

  std::string name() const override { return std::string(instruction_set_.name); }
  CompiledProgram compile(Program program, const RowCounts& capacity, const CompileOptions& options) override;
  bool rounds_attention() const override {
    return instruction_set_.kernels->pair_attention->operands != Operands::F32;
  }
  ThreadPool* thread_pool() override { return &threads_; }
  Profiler* profiler() override { return this; }

 private:
  class CpuExecutable;

  void record_into(Profile* profile) override { profile_ = profile; }
  Peaks measure_peaks(int threads) const override;
  WeightStreaming weight_streaming() const override;

  void prepare_streaming(const PackedWeights& weights);

  const InstructionSet instruction_set_;
  ThreadPool threads_;
  const LaunchMode mode_;
  const bool tunes_prefetch_;
  PrefetchPolicy prefetch_;
  bool prefetch_measured_ = false;
  bool rounds_matmul_inputs_ = false;
  Profile* profile_ = nullptr;
};

}  // namespace moesaic::cpu
