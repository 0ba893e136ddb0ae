#include "cluster/engine_client.h"

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <span>

#include "cluster/dispatcher.h"
#include "cluster/peers.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/node.h"
#include "engine/startup/affinity.h"
#include "engine/startup/sizing.h"

namespace moesaic {
namespace {

// A thread that is stuck may hold a lock that ending the requests needs. The host is told after this time
// anyway.
constexpr std::chrono::seconds kMaxEndingTime{3};

// These checks keep a request within the engine's vocabulary, context and buffers. The limits on what a user
// may ask for are checked earlier, in generate/params.h.
void check_tokens(const char* field, std::span<const TokenId> tokens, const ModelInfo& info) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= info.vocabulary_size) {
      fail("{} has token id {}, outside the vocabulary of {}", field, token, info.vocabulary_size);
    }
  }
}

void check_lengths(const Request& request, const ModelInfo& info) {
  if (request.prompt.empty()) fail("the prompt is empty");
  if (request.max_tokens < 0) fail("max_tokens is negative");
  if (std::ssize(request.prompt) + request.max_tokens > info.max_model_len) {
    fail("this model's maximum context length is {} tokens, but the prompt has {} and max_tokens is {}",
         info.max_model_len, request.prompt.size(), request.max_tokens);
  }
  for (const std::optional<int> count : {request.logprobs, request.prompt_logprobs}) {
    if (count && (*count < 0 || *count > kMaxTopLogprobs)) fail("logprobs must be 0 to {}", kMaxTopLogprobs);
  }
}

void check_token_ids(const Request& request, const ModelInfo& info) {
  check_tokens("the prompt", request.prompt, info);
  check_tokens("allowed_token_ids", request.allowed_tokens, info);
  for (const auto& [token, bias] : request.logit_bias) check_tokens("logit_bias", {&token, 1}, info);
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.empty()) fail("bad_words has a word of no tokens");
    check_tokens("bad_words", word, info);
  }
}

NodeLinks links_of_a_lone_node(const EngineOptions& options) {
  std::vector<ParallelLayout::ReplicaSpec> replicas(options.parallel.local_replicas,
                                                    {.ranks = ranks_per_replica(options)});
  return {.layout = ParallelLayout(std::move(replicas), options.parallel.expert_parallel)};
}

}  // namespace

struct EngineClient::Impl {
  Impl(const EngineOptions& options, EngineHost program)
      : host(std::move(program)), dispatcher(options.seed) {}

  ~Impl() {
    if (!ended.exchange(true)) dispatcher.close(FinishReason::Abort, "");
    if (peers) peers->leave();
  }

  void start(const std::filesystem::path& folder, const EngineOptions& options) {
    const Config config = Config::of_model(folder, options.hf_overrides);
    if (options.parallel.has_other_nodes()) {
      peers =
          std::make_unique<Peers>(folder, config, options, host.tokenizer, to_dispatcher(),
                                  [this](bool failed, const std::string& reason) { end(failed, reason); });
    }
    if (options.parallel.local_replicas > 0) {
      NodeLinks links = peers ? peers->links() : links_of_a_lone_node(options);
      links.output = options.parallel.headless ? to_head() : to_dispatcher();
      links.failed = [this](const std::string& reason) { step_failed(reason); };
      links.file_changed = [this](const std::string& reason) { file_changed(reason); };
      links.stalled = [this](const std::string& reason) { step_stalled(reason); };
      node.emplace(folder, config, options, std::move(links));
    }
    info.vocabulary_size = node ? node->vocabulary_size() : peers->vocabulary_size();
    info.max_model_len = peers ? peers->start(node ? &*node : nullptr) : node->max_model_len();
    if (node && info.max_model_len < node->max_model_len())
      log::warning("The context is shortened to {} tokens, which is what another node holds",
                   info.max_model_len);
    open_for_requests(options);
  }

  void open_for_requests(const EngineOptions& options) {
    std::map<int, Replica*> replicas;
    if (peers) replicas = peers->replicas();
    if (node) replicas.merge(node->replicas());
    if (replicas.empty())
      fail("--data-parallel-size-local 0 leaves nothing to serve, since no other node is --headless");
    dispatcher.open(replicas, choose_step_limits(options));
    if (options.parallel.headless)
      dispatcher.close(FinishReason::Error, "a headless node takes requests only from the head");
  }

  OutputSink to_dispatcher() {
    return [this](StepOutput& output) { dispatcher.deliver(output); };
  }

  // Once this node has ended, its updates are discarded. The head learns why from the cluster, and would
  // otherwise blame the requests for their errors.
  OutputSink to_head() {
    return [this](StepOutput& output) {
      if (!ended) return peers->send_to_head(output);
      output.updates.clear();
      output.reset.reset();
    };
  }

  // The deployment may have ended first, which also fails a step. Then abandon() waits until end() has been
  // told why, so that an orderly stop does not count as a failure.
  void step_failed(const std::string& reason) {
    if (peers) peers->abandon(reason);
    end(true, reason);
  }

  void end(bool failed, const std::string& reason) {
    if (end_requests(failed ? log::Level::Error : log::Level::Info, "Stopping", reason)) tell_host(failed);
  }

  // Other nodes cannot go on without this one's experts, and must not use what those have computed.
  void file_changed(const std::string& reason) {
    if (peers) return step_failed(reason);
    end_requests(log::Level::Error, "Failing every request until a restart", reason);
  }

  void step_stalled(const std::string& reason) {
    try {
      if (ended) log::error("Stopping: {}", reason);
      ending = std::async(std::launch::async, [this, reason] { step_failed(reason); });
      ending.wait_for(kMaxEndingTime);
    } catch (const std::exception&) {
      // Without memory or a thread, the host must still be told.
    }
    tell_host(true);
  }

  // Returns false if the requests have been ended already.
  bool end_requests(log::Level level, std::string_view consequence, const std::string& reason) {
    {
      const std::lock_guard lock(failure_mutex);
      if (ended.exchange(true)) return false;
      failure = reason;
    }
    log::write(level, fmt::format("{}: {}", consequence, reason));
    dispatcher.close(FinishReason::Error, reason);
    return true;
  }

  void tell_host(bool failed) {
    if (!host_told.exchange(true) && host.ended) host.ended(failed);
  }

  const EngineHost host;
  ModelInfo info;
  std::atomic<bool> ended{false};
  std::atomic<bool> host_told{false};
  std::mutex failure_mutex;
  std::optional<std::string> failure;
  // Each member below has threads that use the members above it.
  Dispatcher dispatcher;
  std::unique_ptr<Peers> peers;  // set if there are other nodes
  std::future<void> ending;      // set after a stall
  std::optional<Node> node;      // set unless this is a head without replicas
};

EngineClient::EngineClient(const std::filesystem::path& folder, const EngineOptions& options, EngineHost host)
    : impl_(std::make_unique<Impl>(options, std::move(host))) {
  try {
    impl_->start(folder, options);
  } catch (const std::exception& fault) {
    if (impl_->peers) impl_->peers->abandon(fault.what());
    throw;
  }
}

EngineClient::~EngineClient() = default;

const ModelInfo& EngineClient::info() const { return impl_->info; }

RequestHandle EngineClient::add_request(Request request, Listener listener) {
  check_lengths(request, impl_->info);
  check_token_ids(request, impl_->info);
  return impl_->dispatcher.add_request(std::move(request), std::move(listener));
}

void EngineClient::abort_request(RequestId id) { impl_->dispatcher.abort_request(id); }

void EngineClient::reset_prefix_cache(std::function<void(bool done)> finished) {
  impl_->dispatcher.reset_prefix_cache(std::move(finished));
}

const std::vector<int>& EngineClient::replicas() const { return impl_->dispatcher.replicas(); }

SchedulerStats EngineClient::stats(int replica) const { return impl_->dispatcher.stats(replica); }

ExpertCounts EngineClient::expert_load() const {
  ExpertCounts total = impl_->peers ? impl_->peers->expert_load() : ExpertCounts();
  if (impl_->node) add_to(total, impl_->node->expert_load());
  return total;
}

bool EngineClient::healthy() const { return !impl_->ended && (!impl_->node || impl_->node->healthy()); }

std::optional<std::string> EngineClient::failure() const {
  const std::lock_guard lock(impl_->failure_mutex);
  return impl_->failure;
}

}  // namespace moesaic
