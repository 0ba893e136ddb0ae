#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/dp_sync.h"
#include "core/threads/thread_pool.h"
#include "engine/startup/startup_plan.h"
#include "engine/step/block_table_writer.h"
#include "engine/step/model_executor.h"
#include "program/profile.h"
#include "sched/batch.h"

namespace moesaic {

// A ModelRunner holds one replica of a loaded model. It computes batches, allocating nothing, and knows
// nothing of requests. The caller's thread drives the first tensor-parallel rank, and each other rank has a
// thread of its own.
class ModelRunner final : public ModelExecutor {
 public:
  // These two constructors load a deployment's only replica. The start-up plan must be free of
  // faults.
  explicit ModelRunner(StartupPlan startup);
  ModelRunner(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : ModelRunner(StartupPlan(folder, config, options)) {}
  // Takes the replica's shards out of the start-up plan. `dp_sync` is null if replicas need not keep in step.
  ModelRunner(StartupPlan& startup, int replica, std::shared_ptr<comm::Communicator> communicator,
              comm::DpSync* dp_sync);

  const Sizes& sizes() const { return sizes_; }
  // These four concern the first rank.
  const Model& model() const { return ranks_.front().model; }
  Backend& backend() const { return *ranks_.front().backend; }
  BufferView view(Value shared) { return ranks_.front().executable->view(shared); }
  void record_into(Profile* profile) {
    if (Profiler* const profiler = backend().profiler()) profiler->record_into(profile);
  }

  // Every method that returns results throws an Error instead if a mapped file has changed.
  void launch(const Batch& batch) override { launch_ahead(batch, nullptr); }
  void launch_ahead(const Batch& batch, const std::function<void()>& finish_last_step) override;
  bool in_flight() const override;
  void launch_lm_head(const Batch& batch) override;
  std::span<SampledToken> wait() override;

  bool has_waiting_peers() const override { return dp_sync_ != nullptr && dp_sync_->expects(replica_); }
  void run_dummy_batch() override { synchronize_replicas(std::nullopt, {}); }
  StepSize peer_batches() const override { return peer_batches_; }
  ExpertCounts expert_load() override;

  // Runs a whole step, for a caller that has nothing to do meanwhile.
  std::span<SampledToken> run(const Batch& batch);
  // After launch(), runs the lm_head on as many outputs from `first` on as one launch holds. Until the next
  // launch, their logits are the first rows of `ModelIo::logits`.
  std::span<const SampledToken> run_lm_head_chunk(const Batch& batch, std::size_t first);

  enum class States {
    Backbone,  // of the tokens of the last launch()
    Draft,     // of the outputs of the last run_draft()
  };
  // Runs a whole pass of the model's draft layer. Row r of the batch has the token after its position, and
  // takes state `state_rows[r]`.
  std::span<SampledToken> run_draft(const Batch& batch, States states,
                                    std::span<const std::int32_t> state_rows);
  // Starts such a pass without its lm_head, and does not wait. The batch may have placeholders.
  void launch_draft(const Batch& batch, States states, std::span<const std::int32_t> state_rows);

 private:
  struct LoadedRank {
    Model model;
    RankAffinity affinity;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Executable> executable;
    BlockTableWriter block_table, window_table;
    Event last_launch;
    Event step_end;  // wait() waits for this, though the next step's launches may have followed
  };

  // This is the part of `results_` that the lm_head's last launch computes, until wait() has read it.
  struct PendingChunk {
    Value sampled{};
    std::size_t first = 0;
    std::size_t rows = 0;
  };

  template <typename Job>
  void on_each_rank(const Job& job);
  void synchronize_replicas(std::optional<GraphId> graph, const RowCounts& counts);
  void count_peer_batches();
  RowCounts begin_pass(const Batch& batch, bool is_draft);
  void set_inputs(LoadedRank& rank, const Batch& batch) const;
  std::size_t chunk_rows(std::span<const Batch::Output> outputs) const;
  void launch_lm_head_chunk(const Batch& batch, std::size_t first);

  const Sizes sizes_;
  const int replica_;
  const std::shared_ptr<comm::Communicator> communicator_;
  comm::DpSync* const dp_sync_;
  const std::shared_ptr<FileWatch> file_watch_;  // set only if weights are mapped
  std::size_t lm_head_rows_ = 0;
  std::size_t edits_per_row_ = 0;
  std::vector<LoadedRank> ranks_;
  std::vector<std::exception_ptr> failures_;  // one for each rank
  std::unique_ptr<ThreadPool> leaders_;

  StepSize peer_batches_;

  bool is_draft_pass_ = false;         // says which lm_head the last pass needs
  std::vector<SampledToken> results_;  // of the last pass whose lm_head has been launched
  PendingChunk pending_;
};

// Makes the communicator of a start-up plan's node.
std::shared_ptr<comm::Communicator> make_communicator(const StartupPlan& startup, comm::Network* network);

}  // namespace moesaic
