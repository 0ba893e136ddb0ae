#include "engine/runner.h"

#include <algorithm>
#include <chrono>

#include "core/log.h"
#include "core/memory.h"

namespace moesaic {

Runner::Runner(Blueprint blueprint)
    : model_(std::move(blueprint.model).value()),
      sizes_(blueprint.sizes),
      head_rows_(blueprint.plan.capacity[RowDomain::HeadRows]),
      backend_(std::move(blueprint.backend)) {
  const auto start = std::chrono::steady_clock::now();
  executable_ = backend_->bind(std::move(blueprint.plan), blueprint.layout);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("Loaded {} of weights in {:.1f} s: {} kernels on {} threads, {}, {}",
            format_bytes(blueprint.weight_bytes), elapsed.count(), backend_->name(), blueprint.threads,
            describe(blueprint.layout), blueprint.fused ? "fused" : "not fused");
  log::info("KV cache: up to {} tokens of {} in {}; context length {}", sizes_.limits.pages * kPageTokens,
            name_of(model_.half_type), format_bytes(sizes_.limits.pages * blueprint.page_bytes),
            sizes_.max_model_len);
}

std::span<SampledToken> Runner::run(const Batch& batch) {
  run_trunk(batch);
  for (std::size_t done = 0; done < results_.size();) done += run_head(batch, done).size();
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
  results_.resize(batch.outputs.size());
}

std::span<const SampledToken> Runner::run_head(const Batch& batch, std::size_t first) {
  const ModelPorts& ports = model_.ports;
  const std::size_t rows = std::min(head_rows_, batch.outputs.size() - first);
  for (std::size_t row = 0; row < rows; ++row) {
    *view(ports.head_rows).row<std::int32_t>(row) = static_cast<std::int32_t>(first + row);
    *view(ports.sampling.requests).row<SampleRequest>(row) = batch.outputs[first + row].request;
  }
  RowCounts counts;
  counts[RowDomain::HeadRows] = static_cast<int>(rows);
  executable_->replay(ports.head, counts);
  for (std::size_t row = 0; row < rows; ++row)
    results_[first + row] = *view(ports.sampled).row<SampledToken>(row);
  return std::span(results_).subspan(first, rows);
}

}  // namespace moesaic
