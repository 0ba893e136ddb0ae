#include "engine/engine.h"

#include <cmath>
#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>
#include <unordered_map>

#include "core/error.h"
#include "core/log.h"
#include "engine/model_info.h"
#include "engine/runner.h"

namespace moesaic {
namespace {

void validate(const Request& request, const ModelInfo& info) {
  if (request.prompt.empty()) fail("the prompt is empty");
  for (const TokenId token : request.prompt) {
    if (token < 0 || token >= info.vocabulary_size) {
      fail("the prompt has token id {}, outside the vocabulary of {}", token, info.vocabulary_size);
    }
  }
  if (request.max_tokens < 0) fail("max_tokens is negative");
  if (std::ssize(request.prompt) + request.max_tokens > info.max_model_len) {
    fail("this model's maximum context length is {} tokens, but the prompt has {} and max_tokens is {}",
         info.max_model_len, request.prompt.size(), request.max_tokens);
  }
  for (const std::optional<int> count : {request.logprobs, request.prompt_logprobs}) {
    if (count && (*count < 0 || *count > kMaxTopLogprobs)) fail("logprobs must be 0 to {}", kMaxTopLogprobs);
  }
  const SamplingParams& params = request.sampling;
  if (!(params.temperature >= 0 && std::isfinite(params.temperature) && params.top_k >= 0 &&
        params.min_p >= 0 && params.min_p <= 1 && params.top_p > 0 && params.top_p <= 1)) {
    fail("temperature, min_p, top_k or top_p is out of range");
  }
}

}  // namespace

class Engine::Loop {
 public:
  Loop(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : info_(read_generation_defaults(folder, config)),
        runner_(folder, config, options),
        scheduler_(runner_.sizes().limits),
        seeds_(options.seed) {
    info_.vocabulary_size = runner_.model().vocabulary_size;
    info_.max_model_len = runner_.sizes().max_model_len;
    publish_load();
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  const ModelInfo& info() const { return info_; }
  bool healthy() const { return healthy_; }

  RequestId submit(Request request, Listener listener) {
    validate(request, info_);
    const std::lock_guard lock(mutex_);
    if (!request.seed) request.seed = seeds_();
    inbox_.arrivals.push_back({++last_id_, std::move(request), std::move(listener)});
    ++load_.waiting;
    wake_.notify_one();
    return last_id_;
  }

  void cancel(RequestId id) {
    const std::lock_guard lock(mutex_);
    inbox_.cancellations.push_back(id);
    wake_.notify_one();
  }

  Load load() const {
    const std::lock_guard lock(mutex_);
    return load_;
  }

 private:
  struct Arrival {
    RequestId id;
    Request request;
    Listener listener;
  };
  struct Inbox {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancellations;
  };

  void run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      admit(take_inbox(stop));
      try {
        if (healthy_ && !scheduler_.idle()) step();
      } catch (const std::exception& fault) {
        log::error("The engine has failed: {}", fault.what());
        failure_ = fault.what();
        healthy_ = false;
      }
      if (!healthy_) end_all(FinishReason::Error);
      publish_load();
    }
    admit(take_inbox(stop));
    end_all(FinishReason::Abort);
  }

  void step() {
    const Batch& batch = scheduler_.next_batch();
    publish_load();
    auto updates = scheduler_.commit(runner_.run(batch));
    publish_load();  // before the listeners, so that whoever hears of an end sees its pages free
    for (auto& [id, update] : updates) deliver(id, std::move(update));
  }

  // Sleeps while there is nothing to do.
  Inbox take_inbox(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, stop, [&] {
      return !scheduler_.idle() || !inbox_.arrivals.empty() || !inbox_.cancellations.empty();
    });
    return std::exchange(inbox_, {});
  }

  void admit(Inbox inbox) {
    for (Arrival& arrival : inbox.arrivals) {
      scheduler_.add(arrival.id, std::move(arrival.request));
      listeners_.emplace(arrival.id, std::move(arrival.listener));
    }
    for (const RequestId id : inbox.cancellations) {
      if (!scheduler_.remove(id)) continue;
      publish_load();
      deliver(id, {.finish = FinishReason::Abort});
    }
  }

  void deliver(RequestId id, RequestUpdate update) {
    const bool last = update.finish.has_value();
    listeners_.at(id)(std::move(update));
    if (last) listeners_.erase(id);
  }

  void end_all(FinishReason reason) {
    while (!listeners_.empty()) {
      const RequestId id = listeners_.begin()->first;
      scheduler_.remove(id);
      deliver(id, {.finish = reason, .error = failure_});
    }
  }

  void publish_load() {
    const std::lock_guard lock(mutex_);
    load_ = {scheduler_.running(), scheduler_.waiting() + static_cast<int>(inbox_.arrivals.size()),
             scheduler_.pages().used(), scheduler_.pages().total(), scheduler_.preemptions()};
  }

  ModelInfo info_;
  std::atomic<bool> healthy_{true};

  // The engine's thread owns these.
  Runner runner_;
  Scheduler scheduler_;
  std::unordered_map<RequestId, Listener> listeners_;
  std::string failure_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable_any wake_;
  Inbox inbox_;
  Load load_;
  RequestId last_id_ = 0;
  std::mt19937_64 seeds_;

  std::jthread thread_;  // last, so that it stops before anything else is destroyed
};

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options)
    : loop_(std::make_unique<Loop>(folder, Config::of_model(folder, options.hf_overrides), options)) {}

Engine::~Engine() = default;

const ModelInfo& Engine::info() const { return loop_->info(); }

RequestId Engine::submit(Request request, Listener listener) {
  return loop_->submit(std::move(request), std::move(listener));
}

void Engine::cancel(RequestId id) { loop_->cancel(id); }

Engine::Load Engine::load() const { return loop_->load(); }

bool Engine::healthy() const { return loop_->healthy(); }

}  // namespace moesaic
