#include "engine/step/model_runner.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "comm/rank_executable.h"
#include "core/log.h"
#include "core/memory/allocation.h"
#include "program/caches.h"

namespace moesaic {
namespace {

// Gives each item a row of one i32.
template <typename Items, typename Field>
void fill_column(BufferView rows, const Items& items, Field field) {
  for (std::size_t row = 0; row < items.size(); ++row)
    *rows.row<std::int32_t>(row) = std::invoke(field, items[row]);
}

void set_inputs(Executable& executable, const ModelPorts& ports, const Batch& batch) {
  fill_column(executable.view(ports.tokens), batch.tokens, &Batch::Token::id);
  fill_column(executable.view(ports.placement.positions), batch.tokens, &Batch::Token::position);
  fill_column(executable.view(ports.placement.sequences), batch.tokens, &Batch::Token::sequence);
  fill_column(executable.view(ports.placement.slots), batch.tokens, &Batch::Token::slot);
  fill_column(executable.view(ports.output_rows), batch.outputs, &Batch::Output::row);
  const BufferView page_tables = executable.view(ports.placement.page_table);
  for (std::size_t sequence = 0; sequence < batch.page_tables.size(); ++sequence)
    std::ranges::copy(batch.page_tables[sequence], page_tables.row<PageId>(sequence));
}

}  // namespace

Runner::Runner(Blueprint blueprint) : Runner(blueprint, 0, make_hub(blueprint, nullptr), nullptr) {}

// A rank that fails disbands the hub, or the others would wait for it for ever.
template <typename Job>
void Runner::on_each_rank(const Job& job) {
  leaders_->run([this, &job](int place) {
    try {
      const ThreadBinding binding(ranks_[place].seat.hardware_threads);
      job(ranks_[place]);
    } catch (const std::exception& fault) {
      failures_[place] = std::current_exception();
      hub_->disband(fault.what());
    }
  });
  for (const std::exception_ptr& failure : failures_) {
    if (failure) std::rethrow_exception(failure);
  }
}

Runner::Runner(Blueprint& blueprint, int replica, std::shared_ptr<comm::Hub> hub, comm::Lockstep* lockstep)
    : sizes_(blueprint.sizes),
      replica_(replica),
      hub_(std::move(hub)),
      lockstep_(lockstep),
      file_watch_(blueprint.file_watch) {
  const auto start = std::chrono::steady_clock::now();
  const Share team = hub_->layout().ranks_of_replica(replica);
  const std::span<Shard> shards =
      std::span(blueprint.shards).subspan(team.first - hub_->local_ranks().first, team.count);
  head_rows_ = shards.front().plan.capacity[RowDomain::HeadRows];
  std::size_t weight_bytes = 0;
  std::size_t page_bytes = 0;
  int threads = 0;
  for (Shard& shard : shards) {
    weight_bytes += shard.weight_bytes.all;
    page_bytes += shard.page_bytes();
    threads += shard.seat.threads;
    ranks_.push_back({std::move(shard.model), shard.seat, std::move(shard.backend)});
  }
  failures_.resize(team.count);
  leaders_ = std::make_unique<ThreadPool>(team.count);
  on_each_rank([&](LoadedRank& rank) {
    const auto place = static_cast<int>(&rank - ranks_.data());
    rank.executable = comm::bind_rank(*rank.backend, std::move(shards[place].plan), blueprint.layout, *hub_,
                                      team.first + place, std::move(shards[place].link));
  });
  for (const std::shared_ptr<const MappedFile>& file : blueprint.files) file->expect_unchanged();
  if (file_watch_) file_watch_->check();
  results_.reserve(sizes_.limits.max_step_tokens);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const std::string who = hub_->layout().replicas() > 1 ? fmt::format("Replica {}: ", replica) : "";
  log::info("{}Loaded {} of weights in {:.1f} s: {} kernels on {} threads, {}, {}", who,
            format_bytes(weight_bytes), elapsed.count(), backend().name(), threads,
            describe(blueprint.layout), blueprint.fused ? "fused" : "not fused");
  log::info("{}KV cache: up to {} tokens of {} in {}; context length {}", who,
            sizes_.limits.pages * kPageTokens, name_of(cache_type(model().program)),
            format_bytes(sizes_.limits.pages * page_bytes), sizes_.max_model_len);
}

std::span<SampledToken> Runner::run(const Batch& batch, const std::function<void()>& before_sampling) {
  run_trunk(batch);
  if (before_sampling) before_sampling();
  for (std::size_t done = 0; done < results_.size();) done += run_head(batch, done).size();
  return results_;
}

void Runner::run_trunk(const Batch& batch) {
  const RowCounts counts = begin_pass(batch);
  await_turn(model().ports.trunk, counts);
  on_each_rank([&](LoadedRank& rank) {
    set_inputs(*rank.executable, rank.model.ports, batch);
    rank.executable->replay(rank.model.ports.trunk, counts);
  });
}

std::span<const SampledToken> Runner::run_head(const Batch& batch, std::size_t first) {
  return sample(false, batch, first);
}

std::span<SampledToken> Runner::run_draft(const Batch& batch, States states,
                                          std::span<const std::int32_t> state_rows) {
  const RowCounts counts = begin_pass(batch);
  await_turn(model().ports.draft.value().layer, counts);
  on_each_rank([&](LoadedRank& rank) {
    Executable& executable = *rank.executable;
    const DraftPorts& draft = *rank.model.ports.draft;
    set_inputs(executable, rank.model.ports, batch);
    fill_column(executable.view(draft.state_rows), state_rows, std::identity{});
    executable.replay(states == States::Trunk ? draft.take_trunk_states : draft.take_draft_states, counts);
    executable.replay(draft.layer, counts);
  });
  for (std::size_t done = 0; done < results_.size();) done += sample(true, batch, done).size();
  return results_;
}

ExpertCounts Runner::expert_load() {
  ExpertCounts layers;
  for (const std::vector<Op>& list : model().program.lists) {
    for (const Op& op : list) {
      if (const auto* grouping = std::get_if<op::GroupByExpert>(&op)) {
        const std::int64_t* load = view(grouping->load).row<std::int64_t>(0);
        layers.emplace_back(load, load + model().experts.count);
      }
    }
  }
  return layers;
}

// Until `list` is chosen, goes through the passes of other replicas without rows. Without a list, through
// one.
void Runner::await_turn(std::optional<ListId> list, const RowCounts& counts) {
  while (lockstep_ != nullptr) {
    const std::optional<ListId> chosen = lockstep_->agree(replica_, list, counts);
    if (chosen == list) return;
    on_each_rank([&](LoadedRank& rank) { rank.executable->replay(*chosen, {}); });
    if (!list) return;
  }
}

RowCounts Runner::begin_pass(const Batch& batch) {
  results_.resize(batch.outputs.size());
  RowCounts counts;
  counts[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
  counts[RowDomain::Sequences] = static_cast<int>(batch.page_tables.size());
  counts[RowDomain::Outputs] = static_cast<int>(batch.outputs.size());
  return counts;
}

std::span<const SampledToken> Runner::sample(bool draft, const Batch& batch, std::size_t first) {
  const ModelPorts& ports = model().ports;
  const std::size_t rows = std::min(head_rows_, batch.outputs.size() - first);
  for (std::size_t row = 0; row < rows; ++row) {
    const Batch::Output& output = batch.outputs[first + row];
    *view(ports.sampling.requests).row<SampleRequest>(row) = output.request;
    if (output.request.edit_count > 0) {
      std::copy_n(&batch.edits[output.first_edit], output.request.edit_count,
                  view(ports.sampling.edits).row<LogitEdit>(row));
    }
    if (output.request.masked != 0) {
      std::copy_n(&batch.masks[output.first_mask_word], mask_words(model().vocabulary_size),
                  view(ports.sampling.masks).row<std::uint32_t>(row));
    }
  }
  RowCounts counts;
  counts[RowDomain::HeadRows] = static_cast<int>(rows);
  on_each_rank([&](LoadedRank& rank) {
    const BufferView head_rows = rank.executable->view(rank.model.ports.head_rows);
    for (std::size_t row = 0; row < rows; ++row)
      *head_rows.row<std::int32_t>(row) = static_cast<std::int32_t>(first + row);
    rank.executable->replay(draft ? ports.draft->head : ports.head, counts);
  });
  if (file_watch_) file_watch_->check();
  const BufferView chosen = view(draft ? ports.draft->sampled : ports.sampled);
  for (std::size_t row = 0; row < rows; ++row) results_[first + row] = *chosen.row<SampledToken>(row);
  return std::span(results_).subspan(first, rows);
}

std::shared_ptr<comm::Hub> make_hub(const Blueprint& blueprint, comm::Network* network) {
  return std::make_shared<comm::Hub>(blueprint.place.ranks, blueprint.place.node, network,
                                     blueprint.threads <= this_machine().hardware_threads);
}

}  // namespace moesaic
