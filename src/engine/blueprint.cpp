#include "engine/blueprint.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/machine.h"
#include "engine/self_test.h"
#include "models/registry.h"
#include "program/passes.h"

namespace moesaic {
namespace {

// Bounds the logits' memory. At this many rows the head is limited by arithmetic, so more would gain little.
constexpr int kHeadRows = 32;
constexpr int kMostThreads = 1024;
// Allowances for the code, the tokenizer and open requests, and for a thread's scratch.
constexpr std::size_t kProcessBytes = std::size_t{100} << 20;
constexpr std::size_t kThreadBytes = std::size_t{2} << 20;

std::unique_ptr<Backend> make_backend(const std::string& isa, int threads) {
  if (isa == "reference") return make_reference_backend();
  return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set(isa), threads);
}

RowCounts capacity_for(const SchedulerLimits& limits) {
  RowCounts capacity;
  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = limits.max_step_tokens;
  capacity[RowDomain::Sequences] = limits.max_sequences;
  capacity[RowDomain::HeadRows] = kHeadRows;
  capacity[RowDomain::Pages] = limits.pages;
  return capacity;
}

}  // namespace

int thread_count(const EngineOptions& options) {
  const int threads = options.threads.value_or(std::min(this_machine().cores, kMostThreads));
  if (threads < 1 || threads > kMostThreads) fail("--threads {}: expected 1 to {}", threads, kMostThreads);
  return threads;
}

Blueprint::Blueprint(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
                     Faults faults, std::vector<TakenMatrix>* matrices) {
  faults.attempt([&] {
    model = open_model(folder, config,
                       {.quantization = options.quantization, .matrices = matrices, .faults = faults.list()});
  });
  faults.attempt([&] {
    threads = thread_count(options);
    backend = make_backend(options.isa, threads);
  });
  faults.attempt([&] { layout = weight_layout(options); });
  const SchedulerLimits step = choose_step_limits(options, faults);
  if (!model) return;

  Program& program = model->program;
  for (const Weight& weight : program.weights()) {
    const WeightInfo& info = weight->info();
    const bool mapped = layout == WeightLayout::Plain && weight->in_place() != nullptr;
    weight_bytes += info.bytes();
    resident_bytes += info.bytes() - (mapped ? info.rows * info.row_bytes() : 0);  // scales are always copied
  }
  page_bytes = program.cache_bytes_per_page();
  if (backend) faults.attempt([&] { self_test(*backend, program); });

  skip_unread_rows(program, model->ports.trunk);
  fused = options.fuse_experts && backend && backend->runs_fused_ops();
  if (fused) fuse_gated_matmuls(program);
  // The cache gets what is left, so the plan is first made without one.
  plan = make_plan(program, capacity_for(step));
  const std::size_t working_bytes = plan.bytes + kProcessBytes + threads * kThreadBytes;
  sizes = choose_sizes(options, step, {model->max_positions, resident_bytes, page_bytes, working_bytes},
                       this_machine().memory_bytes, faults);
  plan.capacity = capacity_for(sizes.limits);
  plan.buffers[static_cast<std::size_t>(model->ports.placement.page_table)].width =
      pages_for(sizes.max_model_len);
  place_buffers(plan);
}

}  // namespace moesaic
