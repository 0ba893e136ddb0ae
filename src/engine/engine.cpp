#include "engine/engine.h"

#include "engine/drafters.h"
#include "engine/model_info.h"
#include "engine/request_check.h"
#include "engine/serving_loop.h"

namespace moesaic {

struct Engine::Parts {
  Parts(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : info(read_generation_defaults(folder, config, options)),
        runner(folder, config, options),
        drafter(make_drafter(runner, options)),
        loop(
            runner.sizes().limits, [this](const Batch& batch) { return runner.run(batch); }, drafter.get(),
            options.seed) {
    info.vocabulary_size = runner.model().vocabulary_size;
    info.max_model_len = runner.sizes().max_model_len;
  }

  ModelInfo info;
  Runner runner;
  std::unique_ptr<Drafter> drafter;
  ServingLoop loop;  // last, so that its thread stops before anything else is destroyed
};

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options)
    : parts_(std::make_unique<Parts>(folder, Config::of_model(folder, options.hf_overrides), options)) {}

Engine::~Engine() = default;

const ModelInfo& Engine::info() const { return parts_->info; }

RequestId Engine::submit(Request request, Listener listener) {
  check_request(request, parts_->info);
  return parts_->loop.submit(std::move(request), std::move(listener));
}

void Engine::cancel(RequestId id) { parts_->loop.cancel(id); }

Engine::Load Engine::load() const { return parts_->loop.load(); }

bool Engine::healthy() const { return parts_->loop.healthy(); }

}  // namespace moesaic
