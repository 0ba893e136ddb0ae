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
  if (!model) {
    choose_step_limits(options, faults);  // for its faults, which need no model
    return;
  }

  Program& program = model->program;
  for (const Weight& weight : program.weights()) {
    weight_bytes += weight->info().bytes();
    if (layout == WeightLayout::Tiled || weight->in_place() == nullptr)
      resident_bytes += weight->info().bytes();
  }
  page_bytes = program.cache_bytes_per_page();
  sizes = choose_sizes(options, {model->max_positions, resident_bytes, page_bytes},
                       this_machine().memory_bytes, faults);
  if (backend) faults.attempt([&] { self_test(*backend, program); });

  program[model->ports.placement.page_table].width = pages_for(sizes.max_model_len);
  skip_unread_rows(program, model->ports.trunk);
  fused = options.fuse_experts && backend && backend->runs_fused_ops();
  if (fused) fuse_gated_matmuls(program);
  plan = make_plan(program, capacity_for(sizes.limits));
}

}  // namespace moesaic
