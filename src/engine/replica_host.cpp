#include "engine/replica_host.h"

#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr int kGrammarThreads = 4;

}  // namespace

ReplicaHost::ReplicaHost(const std::map<int, ServingLoop*>& loops, std::shared_ptr<const Tokenizer> tokenizer,
                         message::Sender send)
    : tokenizer_(std::move(tokenizer)), send_(std::move(send)), compiling_(kGrammarThreads) {
  if (tokenizer_) compiler_.emplace(*tokenizer_);
  for (const auto& [number, loop] : loops) replicas_[number] = {.number = number, .loop = loop};
}

void ReplicaHost::receive(message::Submit submission) {
  const std::lock_guard lock(mutex_);
  Hosted& replica = replicas_.at(submission.replica);
  if (!submission.constraint) return start(replica, std::move(submission));

  if (submission.grammar) {
    replica.last_grammar = std::make_shared<Compilation>(*std::exchange(submission.grammar, {}));
    replica.last_grammar_strand = compiling_->make_strand();
  }
  if (!replica.last_grammar) fail("the head has sent a constraint without its grammar");
  replica.open[submission.id] = std::nullopt;
  replica.last_grammar_strand(
      [this, &replica, compilation = replica.last_grammar, waiting = std::move(submission)]() mutable {
        constrain_and_start(replica, *compilation, std::move(waiting));
      });
}

void ReplicaHost::receive(const message::Cancel& cancellation) {
  const std::lock_guard lock(mutex_);
  Hosted& replica = replicas_.at(cancellation.replica);
  const auto found = replica.open.find(cancellation.id);
  if (found == replica.open.end()) return;
  if (found->second) return replica.loop->cancel(*found->second);
  send_update(replica, cancellation.id, {.finish = FinishReason::Abort});
}

void ReplicaHost::report_loads() {
  const std::lock_guard lock(mutex_);
  for (auto& [number, replica] : replicas_) report_load(replica);
}

void ReplicaHost::close() {
  {
    const std::lock_guard lock(mutex_);
    for (auto& [number, replica] : replicas_) {
      replica.open.clear();
      replica.last_grammar_strand = nullptr;
    }
  }
  compiling_.reset();
}

void ReplicaHost::constrain_and_start(Hosted& replica, Compilation& compilation, message::Submit submission) {
  if (const std::lock_guard lock(mutex_); !replica.open.contains(submission.id)) return;
  try {
    if (!compiler_)
      fail("{}: the node of data-parallel rank {} has no tokenizer", compilation.spec.field, replica.number);
    if (!compilation.grammar && !compilation.fault)
      compilation.grammar = compiler_->compile(compilation.spec);
    if (!compilation.fault)
      submission.request.constraint = compilation.grammar->start(*submission.constraint);
  } catch (const std::exception& fault) {
    compilation.fault = fault.what();
  }

  const std::lock_guard lock(mutex_);
  if (!replica.open.contains(submission.id)) return;
  if (!compilation.fault) return start(replica, std::move(submission));
  send_update(replica, submission.id, {.finish = FinishReason::Error, .error = *compilation.fault});
}

void ReplicaHost::start(Hosted& replica, message::Submit submission) {
  const auto listener = [this, &replica, id = submission.id](RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    // The head would take a failed step for this request's fault. It learns of it from the cluster.
    if (replica.open.contains(id) && replica.loop->healthy()) send_update(replica, id, std::move(update));
  };
  replica.open[submission.id] = replica.loop->submit(std::move(submission.request), listener);
}

void ReplicaHost::send_update(Hosted& replica, RequestId id, RequestUpdate update) {
  report_load(replica);
  const bool finished = update.finish.has_value();
  update.replica = replica.number;
  std::optional<std::chrono::nanoseconds> since_scheduled;
  if (update.scheduled) since_scheduled = std::chrono::steady_clock::now() - *update.scheduled;
  send_(message::Update{id, std::move(update), since_scheduled});
  // If sending has thrown, the request stays open for the error that the loop reports next.
  if (finished) replica.open.erase(id);
}

void ReplicaHost::report_load(Hosted& replica) {
  const Engine::Load load = replica.loop->load();
  if (std::exchange(replica.reported, load) != load) send_(message::Load{replica.number, load});
}

}  // namespace moesaic
