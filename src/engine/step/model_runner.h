#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "comm/dp_sync.h"
#include "core/threads/thread_pool.h"
#include "engine/expert_counts.h"
#include "engine/startup/startup_plan.h"
#include "sched/batch.h"

namespace moesaic {

// One replica of a loaded model. It computes batches, allocating nothing, and knows nothing of requests. The
// caller's thread leads its first rank, and a thread of its own each of the others.
class ModelRunner {
 public:
  // These read the weights of a replica that has no others beside it. The start-up plan must be free of
  // faults.
  explicit ModelRunner(StartupPlan startup);
  ModelRunner(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : ModelRunner(StartupPlan(folder, config, options)) {}
  // Takes the replica's shards out of the start-up plan. `dp_sync` is null if replicas need not keep in step.
  ModelRunner(StartupPlan& startup, int replica, std::shared_ptr<comm::Communicator> communicator,
              comm::DpSync* dp_sync);

  const Sizes& sizes() const { return sizes_; }
  // These are those of the first rank.
  const Model& model() const { return ranks_.front().model; }
  const Backend& backend() const { return *ranks_.front().backend; }
  BufferView view(Value shared) { return ranks_.front().executable->view(shared); }
  void record_into(Profile* profile) { ranks_.front().executable->record_into(profile); }

  // Returns one result for each of the batch's outputs, valid until the next call of a run method. Every
  // method that returns results throws an Error instead if a mapped file has changed.
  // `before_sampling` is called between the backbone and the head, and may still change the outputs' masks.
  std::span<SampledToken> run(const Batch& batch, const std::function<void()>& before_sampling = {});

  // The two parts of run(). The head takes as many outputs from `first` on as one replay holds, and returns
  // their results. Until the next replay their logits are the first rows of `ModelIo::logits`.
  void run_backbone(const Batch& batch);
  std::span<const SampledToken> run_lm_head(const Batch& batch, std::size_t first);

  enum class States {
    Backbone,  // of the tokens of the last run()
    Draft,     // of the outputs of the last run_draft()
  };
  // Like run(), on the model's draft layer. Row r of the batch has the token after its position, and takes
  // state `state_rows[r]`.
  std::span<SampledToken> run_draft(const Batch& batch, States states,
                                    std::span<const std::int32_t> state_rows);

  // For when the lockstep expects this replica and it has no work: its experts serve the others for one pass.
  void run_dummy_batch() { await_turn(std::nullopt, {}); }

  // For each layer with experts, how many of this replica's tokens each has had.
  ExpertCounts expert_load();

 private:
  struct LoadedRank {
    Model model;
    RankAffinity affinity;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Executable> executable;
  };

  template <typename Job>
  void on_each_rank(const Job& job);
  void await_turn(std::optional<GraphId> graph, const RowCounts& counts);
  RowCounts begin_pass(const Batch& batch);
  std::span<const SampledToken> sample(bool draft, const Batch& batch, std::size_t first);

  const Sizes sizes_;
  const int replica_;
  const std::shared_ptr<comm::Communicator> communicator_;
  comm::DpSync* const dp_sync_;
  const std::shared_ptr<FileWatch> file_watch_;  // may be null
  std::size_t lm_head_rows_ = 0;
  std::vector<LoadedRank> ranks_;
  std::vector<std::exception_ptr> failures_;  // one for each rank
  std::unique_ptr<ThreadPool> leaders_;
  std::vector<SampledToken> results_;
};

// The hub for a start-up plan's node.
std::shared_ptr<comm::Communicator> make_communicator(const StartupPlan& startup, comm::Network* network);

}  // namespace moesaic
