#include "engine/blueprint.h"

#include "core/machine.h"
#include "engine/self_test.h"
#include "models/registry.h"
#include "program/passes.h"

namespace moesaic {
namespace {

// Bounds the logits' memory. At this many rows the head is limited by arithmetic, so more would gain little.
constexpr int kHeadRows = 32;

// Allowances for the code, the tokenizer and open requests, and for a thread's scratch.
constexpr std::size_t kProcessBytes = std::size_t{100} << 20;
constexpr std::size_t kThreadBytes = std::size_t{2} << 20;

RowCounts capacity_for(const SchedulerLimits& limits) {
  RowCounts capacity;
  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = limits.max_step_tokens;
  capacity[RowDomain::Sequences] = limits.max_sequences;
  capacity[RowDomain::HeadRows] = kHeadRows;
  capacity[RowDomain::Pages] = limits.pages;
  return capacity;
}

}  // namespace

Blueprint::Blueprint(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
                     Faults faults, std::vector<TakenMatrix>* matrices) {
  faults.attempt([&] {
    model = open_model(
        folder, config,
        {.quantization = options.quantization,
         .draft_layer = options.speculation && options.speculation->method == SpeculationOptions::Method::Mtp,
         .matrices = matrices,
         .faults = faults.list()});
  });
  faults.attempt([&] {
    threads = thread_count(options);
    backend = make_backend(options);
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
  if (model->ports.draft) skip_unread_rows(program, model->ports.draft->layer);
  fused = options.fuse_experts && backend && backend->runs_fused_ops();
  if (fused) fuse_gated_matmuls(program);
  // The cache gets what is left, so the plan is first made without one.
  plan = make_plan(program, capacity_for(step));
  ModelNeeds needs{model->max_positions, resident_bytes, page_bytes,
                   plan.bytes + kProcessBytes + threads * kThreadBytes};
  if (backend) needs.device = backend->device_memory(plan);
  sizes = choose_sizes(options, step, needs, this_machine().memory_bytes, faults);
  sizes.limits.vocabulary_size = model->vocabulary_size;
  plan.capacity = capacity_for(sizes.limits);
  plan.buffers[static_cast<std::size_t>(model->ports.placement.page_table)].width =
      pages_for(sizes.max_model_len);
  place_buffers(plan);
}

}  // namespace moesaic
