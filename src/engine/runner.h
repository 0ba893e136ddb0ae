#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "engine/blueprint.h"
#include "sched/batch.h"

namespace moesaic {

// A loaded model. It computes batches, allocating nothing, and knows nothing of requests.
class Runner {
 public:
  // Reads the weights. The blueprint must be free of faults.
  explicit Runner(Blueprint blueprint);
  Runner(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : Runner(Blueprint(folder, config, options)) {}

  const Model& model() const { return model_; }
  const Sizes& sizes() const { return sizes_; }
  const Backend& backend() const { return *backend_; }
  BufferView view(Value shared) { return executable_->view(shared); }

  // Returns one result for each of the batch's outputs, valid until the next call of a run method.
  std::span<SampledToken> run(const Batch& batch);

  // The two parts of run(). The head takes as many outputs from `first` on as one replay holds, and returns
  // their results. Until the next replay their logits are the first rows of `ModelPorts::logits`.
  void run_trunk(const Batch& batch);
  std::span<const SampledToken> run_head(const Batch& batch, std::size_t first);

  enum class States {
    Trunk,  // of the tokens of the last run()
    Draft,  // of the outputs of the last run_draft()
  };
  // Like run(), on the model's draft layer. Row r of the batch has the token after its position, and takes
  // state `state_rows[r]`.
  std::span<SampledToken> run_draft(const Batch& batch, States states,
                                    std::span<const std::int32_t> state_rows);

 private:
  RowCounts set_inputs(const Batch& batch);
  std::span<const SampledToken> sample(ListId head, Value sampled, const Batch& batch, std::size_t first);

  Model model_;
  Sizes sizes_;
  std::size_t head_rows_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Executable> executable_;
  std::vector<SampledToken> results_;
};

}  // namespace moesaic
