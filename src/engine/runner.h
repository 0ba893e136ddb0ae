#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "engine/blueprint.h"

namespace moesaic {

// A loaded model. It computes batches, and knows nothing of requests.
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

  // Returns one result for each of the batch's outputs, valid until the next call.
  std::span<SampledToken> run(const Batch& batch);

  // The two parts of run(). The head takes as many outputs from `first` on as one replay holds, and returns
  // their results. Until the next replay their logits are the first rows of `ModelPorts::logits`.
  void run_trunk(const Batch& batch);
  std::span<const SampledToken> run_head(const Batch& batch, std::size_t first);

 private:
  Model model_;
  Sizes sizes_;
  std::size_t head_rows_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Executable> executable_;
  std::vector<SampledToken> results_;
};

}  // namespace moesaic
