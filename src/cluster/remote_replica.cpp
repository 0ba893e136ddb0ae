#include "cluster/remote_replica.h"

#include <utility>

#include "core/error.h"
#include "text/grammar/constraint_recipe.h"

namespace moesaic {

RequestId RemoteReplica::submit(Request request, EngineClient::Listener listener) {
  const std::shared_ptr<const ConstraintRecipe> recipe = request.constraint_recipe;
  if (request.constraint && !recipe) fail("a constraint without its recipe cannot go to another node");

  const std::lock_guard lock(mutex_);
  message::Submit submission{.replica = number_, .id = ++last_id_, .request = std::move(request)};
  if (recipe) {
    submission.constraint = recipe->options;
    if (recipe->spec != last_grammar_) submission.grammar = *recipe->spec;
  }
  send_(std::move(submission));
  if (recipe) last_grammar_ = recipe->spec;
  open_.emplace(last_id_, OpenRequest{std::move(listener)});
  return last_id_;
}

void RemoteReplica::cancel(RequestId id) { send_(message::Cancel{number_, id}); }

EngineClient::Load RemoteReplica::load() const {
  const std::lock_guard lock(mutex_);
  return load_;
}

void RemoteReplica::receive(message::Update arrival) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(arrival.id);
  if (found == open_.end()) fail("data-parallel rank {} reports on a request that it does not have", number_);
  OpenRequest& request = found->second;
  if (!request.scheduled && arrival.since_scheduled)
    request.scheduled = std::chrono::steady_clock::now() - *arrival.since_scheduled;
  arrival.update.scheduled = request.scheduled;
  // Only this thread removes a request, so it stays in place without the lock.
  decltype(open_)::node_type finished;
  if (arrival.update.finish) finished = open_.extract(found);
  const EngineClient::Listener& listener = finished ? finished.mapped().listener : request.listener;
  lock.unlock();
  listener(std::move(arrival.update));
}

void RemoteReplica::receive(const message::Load& report) {
  const std::lock_guard lock(mutex_);
  load_ = report.load;
}

}  // namespace moesaic
