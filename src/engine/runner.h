#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "engine/sizing.h"
#include "layers/model.h"

namespace moesaic {

// The threads that the options ask for, or else one for each core.
int thread_count(const EngineOptions& options);

// A loaded model. It computes batches, and knows nothing of requests.
class Runner {
 public:
  Runner(const std::filesystem::path& folder, const Config& config, const EngineOptions& options);

  const Model& model() const { return model_; }
  const Sizes& sizes() const { return sizes_; }
  const Backend& backend() const { return *backend_; }
  BufferView view(Value shared) { return executable_->view(shared); }

  // Returns one result for each of the batch's outputs, valid until the next call.
  std::span<SampledToken> run(const Batch& batch);

 private:
  void run_trunk(const Batch& batch);
  void run_head(std::span<const Batch::Output> outputs, int first);

  Model model_;
  Sizes sizes_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Executable> executable_;
  std::vector<SampledToken> results_;
};

}  // namespace moesaic
