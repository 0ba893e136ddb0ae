#include "cluster/replica_host.h"

#include <utility>

#include "core/error.h"

namespace moesaic {

ReplicaHost::ReplicaHost(const std::map<int, EngineCore*>& loops, std::shared_ptr<const Tokenizer> tokenizer,
                         message::Sender send)
    : tokenizer_(std::move(tokenizer)), send_(std::move(send)), reading_(1) {
  if (tokenizer_) compiler_.emplace(*tokenizer_);
  compile_queue_.emplace([this](const GrammarSpec& spec) {
    if (!compiler_) fail("{}: the node that serves the request has no tokenizer", spec.field);
    return compiler_->compile(spec);
  });
  for (const auto& [number, loop] : loops) replicas_[number] = {.number = number, .loop = loop};
}

void ReplicaHost::receive(message::Submit submission) {
  const std::lock_guard lock(mutex_);
  Hosted& replica = replicas_.at(submission.replica);
  if (!submission.constraint) return start(replica, std::move(submission));

  if (submission.grammar) {
    replica.last_grammar = std::make_shared<Compilation>(
        std::make_shared<const GrammarSpec>(*std::exchange(submission.grammar, {})));
  }
  if (!replica.last_grammar) fail("the head has sent a constraint without its grammar");
  Compilation& compilation = *replica.last_grammar;
  if (compilation.grammar) {
    submission.request.constraint = compilation.grammar->start(*submission.constraint);
    return start(replica, std::move(submission));
  }
  replica.open[submission.id] = std::nullopt;
  compilation.waiting.push_back(std::move(submission));
  if (compilation.waiting.size() == 1)
    reading_->post([this, &replica, shared = replica.last_grammar] { compile(replica, shared); });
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
    for (auto& [number, replica] : replicas_) replica.open.clear();
  }
  reading_.reset();
  compile_queue_.reset();
}

void ReplicaHost::compile(Hosted& replica, const std::shared_ptr<Compilation>& compilation) {
  const auto is_there = [this, &replica, compilation] {
    const std::lock_guard lock(mutex_);
    std::erase_if(compilation->waiting,
                  [&](const message::Submit& each) { return !replica.open.contains(each.id); });
    return !compilation->waiting.empty();
  };
  const auto done = [this, &replica, compilation](std::shared_ptr<const Grammar> grammar,
                                                  const std::exception_ptr& fault) {
    start_waiting(replica, *compilation, std::move(grammar), fault);
  };
  try {
    compile_queue_->add(compilation->spec, {is_there, done});
  } catch (const std::exception&) {
    done(nullptr, std::current_exception());
  }
}

void ReplicaHost::start_waiting(Hosted& replica, Compilation& compilation,
                                std::shared_ptr<const Grammar> grammar, const std::exception_ptr& fault) {
  const std::lock_guard lock(mutex_);
  compilation.grammar = std::move(grammar);
  for (message::Submit& submission : std::exchange(compilation.waiting, {})) {
    const RequestId id = submission.id;
    if (!replica.open.contains(id)) continue;
    try {
      if (fault) std::rethrow_exception(fault);
      submission.request.constraint = compilation.grammar->start(*submission.constraint);
      start(replica, std::move(submission));
    } catch (const std::exception& cause) {
      send_update(replica, id, {.finish = FinishReason::Error, .error = cause.what()});
    }
  }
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
  const EngineClient::Load load = replica.loop->load();
  if (std::exchange(replica.reported, load) != load) send_(message::Load{replica.number, load});
}

}  // namespace moesaic
