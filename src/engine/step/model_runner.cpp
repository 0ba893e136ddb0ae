#include "engine/step/model_runner.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <type_traits>

#include "core/log.h"
#include "core/memory/allocation.h"
#include "core/threads/step_progress.h"
#include "program/caches.h"

namespace moesaic {
namespace {

// Writes one field of each item to a row of its own.
template <typename Items, typename Field>
void fill_column(BufferView rows, const Items& items, Field field) {
  using Element = std::remove_cvref_t<std::invoke_result_t<Field, decltype(items[0])>>;
  for (std::size_t row = 0; row < items.size(); ++row)
    *rows.row<Element>(row) = std::invoke(field, items[row]);
}

void set_sampler_inputs(Executable& executable, const Model& model, const Batch& batch,
                        std::span<const Batch::Output> outputs) {
  const SampleInputs& inputs = model.io.sampling;
  fill_column(executable.view(inputs.requests), outputs, &Batch::Output::request);
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    const Batch::Output& output = outputs[row];
    if (output.request.edit_count > 0) {
      std::copy_n(&batch.edits[output.first_edit], output.request.edit_count,
                  executable.view(inputs.edits).row<LogitEdit>(row));
    }
    if (output.request.masked != 0) {
      std::copy_n(&batch.masks[output.first_mask_word], mask_words(model.vocabulary_size),
                  executable.view(inputs.masks).row<std::uint32_t>(row));
    }
  }
}

// The ranks share the tables' pages, so one prefetch serves them all.
void prefetch_ngrams(const ModelIo& io, const Batch& batch) {
  std::array<TokenId, NgramHash::kMaxOrder> latest{};
  for (const NgramInput& input : io.ngram_inputs) {
    for (int row = 0; row < batch.next_row(); ++row) {
      input.table->prefetch(batch.latest_tokens(row, latest));
      note_step_progress();
    }
  }
}

void look_up_ngrams(Executable& executable, const ModelIo& io, const Batch& batch) {
  std::array<TokenId, NgramHash::kMaxOrder> latest{};
  for (const auto& [embeddings, table] : io.ngram_inputs) {
    const BufferView rows = executable.view(embeddings);
    for (int row = 0; row < batch.next_row(); ++row) {
      table->look_up(batch.latest_tokens(row, latest), rows.row<float>(row));
      note_step_progress();
    }
  }
}

Sizes sizes_of(const StartupPlan& startup) {
  Sizes sizes = startup.sizes;
  sizes.limits.async_scheduling = startup.shards.front().async_scheduling;
  return sizes;
}

}  // namespace

ModelRunner::ModelRunner(StartupPlan startup)
    : ModelRunner(startup, 0, make_communicator(startup, nullptr), nullptr) {}

// A rank that fails aborts the communicator, or the others would wait for it for ever.
template <typename Job>
void ModelRunner::on_each_rank(const Job& job) {
  leaders_->run([this, &job](int tp_rank) {
    try {
      move_this_thread(ranks_[tp_rank].affinity.hardware_threads);
      job(ranks_[tp_rank]);
    } catch (const std::exception& fault) {
      failures_[tp_rank] = std::current_exception();
      communicator_->abort(fault.what());
    }
  });
  for (const std::exception_ptr& failure : failures_) {
    if (failure) std::rethrow_exception(failure);
  }
}

ModelRunner::ModelRunner(StartupPlan& startup, int replica, std::shared_ptr<comm::Communicator> communicator,
                         comm::DpSync* dp_sync)
    : sizes_(sizes_of(startup)),
      replica_(replica),
      communicator_(std::move(communicator)),
      dp_sync_(dp_sync),
      file_watch_(startup.file_watch) {
  const auto start = std::chrono::steady_clock::now();
  const IndexRange tp_group = communicator_->layout().ranks_of_replica(replica);
  const std::span<Shard> shards =
      std::span(startup.shards).subspan(tp_group.first - communicator_->local_ranks().first, tp_group.count);
  lm_head_rows_ = shards.front().capacity[RowDomain::LmHeadRows];
  const Model& first = shards.front().model;
  edits_per_row_ = first.program[first.io.sampling.edits].width / sizeof(LogitEdit);
  std::size_t weight_bytes = 0;
  CacheRowBytes cache_rows;
  int threads = 0;
  for (Shard& shard : shards) {
    weight_bytes += shard.weight_bytes.all;
    cache_rows += shard.cache_row_bytes();
    threads += shard.affinity.threads;
    ranks_.push_back({.affinity = shard.affinity});
  }
  failures_.resize(tp_group.count);
  leaders_ = std::make_unique<ThreadPool>(tp_group.count);
  on_each_rank([&](LoadedRank& rank) {
    const auto tp_rank = static_cast<int>(&rank - ranks_.data());
    Shard& shard = shards[tp_rank];
    const ThreadBinding binding(rank.affinity.hardware_threads);  // so that the weights are in local memory
    rank.executable = shard.load(*communicator_, tp_group.first + tp_rank);
    rank.backend = std::move(shard.backend);
    rank.model = std::move(shard.model);
    const auto writer_of = [&](Value table) {
      return BlockTableWriter(table, shard.capacity[RowDomain::Sequences], rank.model.program[table].width);
    };
    rank.block_table = writer_of(rank.model.io.attention.block_table);
    rank.window_table = writer_of(rank.model.io.window_attention.block_table);
  });
  for (const std::shared_ptr<const MappedFile>& file : startup.files) file->expect_unchanged();
  if (file_watch_) file_watch_->check();
  results_.reserve(sizes_.limits.max_step_tokens);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const std::string who = communicator_->layout().replicas() > 1 ? fmt::format("Replica {}: ", replica) : "";
  log::info("{}Loaded {} of weights in {:.1f} s: {} kernels on {} threads, {}, {}", who,
            format_bytes(weight_bytes), elapsed.count(), backend().name(), threads, describe(startup.layout),
            startup.fused ? "fused" : "not fused");
  const SchedulerLimits& limits = sizes_.limits;
  log::info("{}KV cache: up to {} tokens of {} in {}; context length {}", who,
            limits.kv_blocks * kKvBlockSize, name_of(cache_type(model().program)),
            format_bytes(cache_rows.kv_cache_bytes(limits)), sizes_.max_model_len);
  if (limits.window > 0) {
    const std::string keepers = limits.window > 1
                                    ? fmt::format("Layers with a sliding window of {}", limits.window)
                                    : "Indexers' unfinished groups of keys";
    log::info("{}{} keep up to {} tokens of those", who, keepers, limits.window_blocks * kKvBlockSize);
  }
  if (limits.state_slots > 0) {
    log::info("{}Recurrent states: {} in {}, for up to {} running sequences and for snapshots", who,
              limits.state_slots, format_bytes(cache_rows.state_cache_bytes(limits)), limits.max_sequences);
  }
}

void ModelRunner::launch_ahead(const Batch& batch, const std::function<void()>& finish_last_step) {
  const RowCounts counts = begin_pass(batch, false);
  prefetch_ngrams(model().io, batch);
  synchronize_replicas(model().io.backbone, counts);
  count_peer_batches();
  const auto launch_backbone = [&](LoadedRank& rank) {
    rank.last_launch = rank.executable->launch(rank.model.io.backbone, counts);
  };
  const bool defers =
      finish_last_step && ranks_.front().executable->launch_waits(model().io.backbone, counts);
  on_each_rank([&](LoadedRank& rank) {
    set_inputs(rank, batch);
    look_up_ngrams(*rank.executable, rank.model.io, batch);
    if (!defers) launch_backbone(rank);
  });
  if (!defers) return;
  finish_last_step();
  on_each_rank(launch_backbone);
}

bool ModelRunner::in_flight() const { return !ranks_.front().last_launch.done(); }

// The chunks share the sampler's buffers, so each but the last is waited for here.
void ModelRunner::launch_lm_head(const Batch& batch) {
  results_.resize(batch.outputs.size());
  for (LoadedRank& rank : ranks_) rank.step_end = rank.last_launch;
  for (std::size_t first = 0; first < batch.outputs.size(); first = pending_.first + pending_.rows) {
    if (first > 0) wait();
    launch_lm_head_chunk(batch, first);
  }
}

// A view of the samples waits for the launch that writes them, so the first rank needs no other wait.
std::span<SampledToken> ModelRunner::wait() {
  for (const LoadedRank& rank : std::span(ranks_).subspan(pending_.rows > 0 ? 1 : 0)) rank.step_end.wait();
  if (pending_.rows == 0) return results_;
  const BufferView sampled = view(pending_.sampled);
  if (file_watch_) file_watch_->check();
  for (std::size_t row = 0; row < pending_.rows; ++row)
    results_[pending_.first + row] = *sampled.row<SampledToken>(row);
  pending_ = {};
  return results_;
}

std::span<SampledToken> ModelRunner::run(const Batch& batch) {
  launch(batch);
  launch_lm_head(batch);
  return wait();
}

std::span<const SampledToken> ModelRunner::run_lm_head_chunk(const Batch& batch, std::size_t first) {
  results_.resize(batch.outputs.size());
  launch_lm_head_chunk(batch, first);
  const std::size_t rows = pending_.rows;
  return wait().subspan(first, rows);
}

std::span<SampledToken> ModelRunner::run_draft(const Batch& batch, States states,
                                               std::span<const std::int32_t> state_rows) {
  launch_draft(batch, states, state_rows);
  launch_lm_head(batch);
  return wait();
}

void ModelRunner::launch_draft(const Batch& batch, States states, std::span<const std::int32_t> state_rows) {
  const RowCounts counts = begin_pass(batch, true);
  synchronize_replicas(model().io.draft.value().layer, counts);
  on_each_rank([&](LoadedRank& rank) {
    Executable& executable = *rank.executable;
    const DraftIo& draft = *rank.model.io.draft;
    fill_column(executable.view(draft.state_rows), state_rows, std::identity{});
    executable.launch(states == States::Backbone ? draft.take_backbone_states : draft.take_draft_states,
                      counts);
    set_inputs(rank, batch);
    rank.last_launch = executable.launch(draft.layer, counts);
  });
}

ExpertCounts ModelRunner::expert_load() {
  ExpertCounts layers;
  for (const std::vector<Op>& graph : model().program.graphs) {
    for (const Op& op : graph) {
      if (const auto* grouping = std::get_if<op::GroupByExpert>(&op)) {
        const std::int64_t* load = view(grouping->load).row<std::int64_t>(0);
        layers.emplace_back(load, load + model().experts.count);
      }
    }
  }
  return layers;
}

// Returns when the replicas have agreed to run `graph`, and until then runs what they chose, with no rows.
// Without a graph, it returns after one such pass.
void ModelRunner::synchronize_replicas(std::optional<GraphId> graph, const RowCounts& counts) {
  while (dp_sync_ != nullptr) {
    const std::optional<GraphId> chosen = dp_sync_->coordinate(replica_, graph, counts);
    if (chosen == graph) return;
    on_each_rank([&](LoadedRank& rank) { rank.executable->launch(*chosen, {}).wait(); });
    if (!graph) return;
  }
}

void ModelRunner::count_peer_batches() {
  if (dp_sync_ == nullptr) return;
  peer_batches_ = {};
  for (int replica = 0; replica < communicator_->layout().replicas(); ++replica) {
    if (replica == replica_) continue;
    const RowCounts& counts = communicator_->counts(replica);
    peer_batches_.sequences += counts[RowDomain::Sequences];
    peer_batches_.rows += counts[RowDomain::Tokens];
    peer_batches_.outputs += counts[RowDomain::Outputs];
  }
}

RowCounts ModelRunner::begin_pass(const Batch& batch, bool is_draft) {
  is_draft_pass_ = is_draft;
  RowCounts counts;
  counts[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
  counts[RowDomain::Sequences] = static_cast<int>(batch.block_tables.size());
  counts[RowDomain::Outputs] = static_cast<int>(batch.outputs.size());
  return counts;
}

void ModelRunner::set_inputs(LoadedRank& rank, const Batch& batch) const {
  Executable& executable = *rank.executable;
  const ModelIo& io = rank.model.io;
  fill_column(executable.view(io.tokens), batch.tokens, &Batch::Token::id);
  fill_column(executable.view(io.attention.positions), batch.tokens, &Batch::Token::position);
  fill_column(executable.view(io.attention.sequences), batch.tokens,
              [&](const Batch::Token& token) { return batch.block_tables[token.sequence].row; });
  fill_column(executable.view(io.attention.slots), batch.tokens, &Batch::Token::slot);
  fill_column(executable.view(io.output_rows), batch.outputs, &Batch::Output::row);
  if (sizes_.limits.window > 0)
    fill_column(executable.view(io.window_attention.slots), batch.tokens, &Batch::Token::window_slot);
  if (!batch.state_updates.empty())
    fill_column(executable.view(io.state_updates), batch.state_updates, std::identity{});
  for (const BlockTables& tables : batch.block_tables) {
    rank.block_table.write(executable, tables.row, tables.full);
    rank.window_table.write(executable, tables.row, tables.window);
  }

  // Only the last chunk's samples are still on the device. The host has read the others.
  const auto is_pending = [&](std::size_t output) { return pending_.rows > 0 && output >= pending_.first; };
  for (const auto& [row, output] : batch.placeholders) {
    if (!is_pending(output)) *executable.view(io.tokens).row<TokenId>(row) = results_[output].token;
  }
  static_assert(offsetof(SampledToken, token) == 0);
  for (const auto& [row, output] : batch.placeholders) {
    if (is_pending(output))
      executable.feed_back(io.tokens, row, io.sampled, output - static_cast<int>(pending_.first));
  }
}

// An output with more edits than a row holds ends its chunk, and they run on into the unused rows. The first
// output always has room.
std::size_t ModelRunner::chunk_rows(std::span<const Batch::Output> outputs) const {
  const std::size_t rows = std::min(lm_head_rows_, outputs.size());
  for (std::size_t row = 0; row < rows; ++row) {
    const auto edits = static_cast<std::size_t>(outputs[row].request.edit_count);
    if (edits > edits_per_row_) return edits <= (lm_head_rows_ - row) * edits_per_row_ ? row + 1 : row;
  }
  return rows;
}

void ModelRunner::launch_lm_head_chunk(const Batch& batch, std::size_t first) {
  const std::span<const Batch::Output> outputs = std::span(batch.outputs).subspan(first);
  const std::size_t rows = chunk_rows(outputs);
  RowCounts counts;
  counts[RowDomain::LmHeadRows] = static_cast<int>(rows);
  on_each_rank([&](LoadedRank& rank) {
    Executable& executable = *rank.executable;
    const ModelIo& io = rank.model.io;
    set_sampler_inputs(executable, rank.model, batch, outputs.first(rows));
    const BufferView lm_head_rows = executable.view(io.lm_head_rows);
    for (std::size_t row = 0; row < rows; ++row)
      *lm_head_rows.row<std::int32_t>(row) = static_cast<std::int32_t>(first + row);
    rank.step_end = rank.last_launch =
        executable.launch(is_draft_pass_ ? io.draft->lm_head : io.lm_head, counts);
  });
  pending_ = {is_draft_pass_ ? model().io.draft->sampled : model().io.sampled, first, rows};
}

std::shared_ptr<comm::Communicator> make_communicator(const StartupPlan& startup, comm::Network* network) {
  return std::make_shared<comm::Communicator>(startup.node_layout.ranks, startup.node_layout.node, network,
                                              startup.threads <= this_machine().hardware_threads);
}

}  // namespace moesaic
