#include "engine/runner.h"

#include <algorithm>
#include <chrono>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/memory.h"
#include "engine/self_test.h"
#include "models/registry.h"
#include "program/passes.h"

namespace moesaic {
namespace {

// Bounds the logits' memory. At this many rows the head is limited by arithmetic, so more would gain little.
constexpr int kHeadRows = 32;
constexpr int kMostThreads = 1024;

std::unique_ptr<Backend> make_backend(const EngineOptions& options) {
  if (options.isa == "reference") return make_reference_backend();
  return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set(options.isa), thread_count(options));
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

Runner::Runner(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
    : model_(open_model(folder, config, {options.quantization})), backend_(make_backend(options)) {
  const auto start = std::chrono::steady_clock::now();
  Program& program = model_.program;
  const WeightLayout layout = weight_layout(options);
  const std::size_t weight_bytes = program.weight_bytes();
  const std::size_t page_bytes = program.cache_bytes_per_page();
  const std::size_t resident_bytes = layout == WeightLayout::Tiled ? weight_bytes : 0;
  sizes_ =
      choose_sizes(options, {model_.max_positions, resident_bytes, page_bytes}, this_machine().memory_bytes);
  self_test(*backend_, program);

  program[model_.ports.placement.page_table].width = pages_for(sizes_.max_model_len);
  skip_unread_rows(program, model_.ports.trunk);
  const bool fuse = options.fuse_experts && backend_->runs_fused_ops();
  if (fuse) fuse_gated_matmuls(program);
  executable_ = backend_->bind(make_plan(program, capacity_for(sizes_.limits)), layout);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("Loaded {} of weights in {:.1f} s: {} kernels on {} threads, {}, {}", format_bytes(weight_bytes),
            elapsed.count(), backend_->name(), thread_count(options),
            layout == WeightLayout::Tiled ? "NZ tiles" : "plain rows", fuse ? "fused" : "not fused");
  log::info("KV cache: up to {} tokens of {} in {}; context length {}", sizes_.limits.pages * kPageTokens,
            name_of(model_.half_type), format_bytes(sizes_.limits.pages * page_bytes), sizes_.max_model_len);
}

std::span<SampledToken> Runner::run(const Batch& batch) {
  run_trunk(batch);
  results_.resize(batch.outputs.size());
  const auto total = static_cast<int>(batch.outputs.size());
  for (int first = 0; first < total; first += kHeadRows) {
    run_head(std::span(batch.outputs).subspan(first, std::min(kHeadRows, total - first)), first);
  }
  return results_;
}

void Runner::run_trunk(const Batch& batch) {
  const ModelPorts& ports = model_.ports;
  const auto fill = [&](Value buffer, const auto& items, auto field) {
    const BufferView rows = view(buffer);
    for (std::size_t row = 0; row < items.size(); ++row) *rows.row<std::int32_t>(row) = items[row].*field;
  };
  fill(ports.tokens, batch.tokens, &Batch::Token::id);
  fill(ports.placement.positions, batch.tokens, &Batch::Token::position);
  fill(ports.placement.sequences, batch.tokens, &Batch::Token::sequence);
  fill(ports.placement.slots, batch.tokens, &Batch::Token::slot);
  fill(ports.output_rows, batch.outputs, &Batch::Output::row);
  for (std::size_t sequence = 0; sequence < batch.page_tables.size(); ++sequence) {
    std::ranges::copy(batch.page_tables[sequence], view(ports.placement.page_table).row<PageId>(sequence));
  }

  RowCounts counts;
  counts[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
  counts[RowDomain::Sequences] = static_cast<int>(batch.page_tables.size());
  counts[RowDomain::Outputs] = static_cast<int>(batch.outputs.size());
  executable_->replay(ports.trunk, counts);
}

void Runner::run_head(std::span<const Batch::Output> outputs, int first) {
  const ModelPorts& ports = model_.ports;
  RowCounts counts;
  const int rows = counts[RowDomain::HeadRows] = static_cast<int>(outputs.size());
  for (int row = 0; row < rows; ++row) {
    *view(ports.head_rows).row<std::int32_t>(row) = first + row;
    *view(ports.sample_requests).row<SampleRequest>(row) = outputs[row].request;
  }
  executable_->replay(ports.head, counts);
  for (int row = 0; row < rows; ++row) results_[first + row] = *view(ports.sampled).row<SampledToken>(row);
}

}  // namespace moesaic
