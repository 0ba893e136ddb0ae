#include "cluster/replica_host.h"

#include <chrono>
#include <new>
#include <span>
#include <utility>

#include "core/error.h"

namespace moesaic {

ReplicaHost::ReplicaHost(const std::map<int, Replica*>& replicas, std::shared_ptr<const Tokenizer> tokenizer,
                         message::Sender send)
    : tokenizer_(std::move(tokenizer)), send_(std::move(send)), reading_(1) {
  if (tokenizer_) compiler_.emplace(*tokenizer_);
  compile_queue_.emplace([this](const GrammarSource& source) {
    if (!compiler_) fail("{}: the node that serves the request has no tokenizer", source.field);
    return compiler_->compile(source);
  });
  for (const auto& [number, replica] : replicas) replicas_[number].replica = replica;
}

void ReplicaHost::receive(message::AddRequest added) {
  const std::lock_guard lock(mutex_);
  if (!added.constraint) return start(std::move(added), nullptr);

  std::shared_ptr<Compilation>& compilation = replicas_.at(added.replica).last_grammar;
  if (added.grammar) {
    compilation =
        std::make_shared<Compilation>(std::make_shared<const GrammarSpec>(*std::exchange(added.grammar, {})));
  }
  if (!compilation) fail("the head has sent a constraint without its grammar");
  if (compilation->grammar) return start(std::move(added), compilation->grammar.get());
  awaiting_grammar_.insert(added.id);
  compilation->waiting.push_back(std::move(added));
  if (compilation->waiting.size() == 1) reading_->post([this, compilation] { compile(compilation); });
}

void ReplicaHost::receive(const message::AbortRequest& aborted) {
  const auto [replica, id] = aborted;
  const std::lock_guard lock(mutex_);
  if (awaiting_grammar_.erase(id) == 0) return replicas_.at(replica).replica->abort_request(id);
  send_last_update(replica, {.id = id, .finish = FinishReason::Abort});
}

void ReplicaHost::receive(const message::ResetPrefixCache& reset) {
  const std::lock_guard lock(mutex_);
  replicas_.at(reset.replica).replica->reset_prefix_cache(reset.id);
}

void ReplicaHost::send_to_head(StepOutput& output) {
  const auto try_to_send = [&](std::span<const RequestUpdate> updates) {
    try {
      send_(message::Output{{output.replica, {updates.begin(), updates.end()}, output.stats, output.reset},
                            std::chrono::steady_clock::now()});
      output.reset.reset();
      return true;
    } catch (const std::exception&) {
      return false;  // The message is too large for the memory that is left, or for the link.
    }
  };
  if (try_to_send(output.updates)) return output.updates.clear();
  // With a message for each, only the updates that are too large by themselves are lost.
  std::erase_if(output.updates, [&](const RequestUpdate& update) { return try_to_send({&update, 1}); });
}

void ReplicaHost::close() {
  {
    const std::lock_guard lock(mutex_);
    awaiting_grammar_.clear();
  }
  reading_.reset();
  compile_queue_.reset();
}

void ReplicaHost::compile(const std::shared_ptr<Compilation>& compilation) {
  const auto is_wanted = [this, compilation] {
    const std::lock_guard lock(mutex_);
    std::erase_if(compilation->waiting,
                  [&](const message::AddRequest& each) { return !awaiting_grammar_.contains(each.id); });
    return !compilation->waiting.empty();
  };
  const auto done = [this, compilation](std::shared_ptr<const Grammar> grammar,
                                        const std::exception_ptr& fault) {
    start_waiting(*compilation, std::move(grammar), fault);
  };
  try {
    compile_queue_->add(grammar_source(*compilation->spec), {is_wanted, done});
  } catch (const std::exception&) {
    done(nullptr, std::current_exception());
  }
}

void ReplicaHost::start_waiting(Compilation& compilation, std::shared_ptr<const Grammar> grammar,
                                const std::exception_ptr& fault) {
  const std::lock_guard lock(mutex_);
  compilation.grammar = std::move(grammar);
  for (message::AddRequest& added : std::exchange(compilation.waiting, {})) {
    if (awaiting_grammar_.erase(added.id) != 0) start(std::move(added), compilation.grammar.get(), fault);
  }
}

void ReplicaHost::start(message::AddRequest added, const Grammar* grammar, const std::exception_ptr& fault) {
  Replica& replica = *replicas_.at(added.replica).replica;
  try {
    if (fault) std::rethrow_exception(fault);
    if (grammar != nullptr) added.request.constraint = grammar->start(*added.constraint);
    if (added.thinking_budget) {
      if (!tokenizer_) fail("thinking_token_budget: the node that serves the request has no tokenizer");
      added.request.forcer = added.thinking_budget->start(*tokenizer_, added.request.prompt);
    }
    replica.add_request(added.id, std::move(added.request));
  } catch (const std::bad_alloc&) {
    send_last_update(added.replica,
                     {.id = added.id, .finish = FinishReason::OutOfMemory, .error = kOutOfMemoryMessage});
  } catch (const std::exception& cause) {
    send_last_update(added.replica, {.id = added.id, .finish = FinishReason::Error, .error = cause.what()});
  }
}

// Ends a request that never reached its replica.
void ReplicaHost::send_last_update(int replica, RequestUpdate update) {
  send_(message::Output{.output = {.replica = replica, .updates = {std::move(update)}}});
}

}  // namespace moesaic
