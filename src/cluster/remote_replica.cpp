#include "cluster/remote_replica.h"

#include <chrono>
#include <vector>

#include "core/error.h"
#include "text/grammar/constraint_recipe.h"

namespace moesaic {

void RemoteReplica::add_request(RequestId id, Request request) {
  const std::shared_ptr<const ConstraintRecipe> recipe = request.constraint_recipe;
  if (request.constraint && !recipe) fail("a constraint without its recipe cannot go to another node");
  if (request.forcer && !request.thinking_budget)
    fail("a forcer without its budget cannot go to another node");
  message::AddRequest added{.replica = number_, .id = id, .request = std::move(request)};
  if (const auto& budget = added.request.thinking_budget) added.thinking_budget = *budget;
  if (!recipe) return send_(std::move(added));

  added.constraint = recipe->options;
  const std::lock_guard lock(mutex_);
  if (recipe->spec != last_grammar_) added.grammar = *recipe->spec;
  send_(std::move(added));
  last_grammar_ = recipe->spec;
}

void RemoteReplica::receive(message::Output arrival) {
  const auto clock_offset = std::chrono::steady_clock::now() - arrival.sent;
  std::vector<RequestUpdate>& updates = arrival.output.updates;
  std::erase_if(updates, [&](const RequestUpdate& update) { return dropped_.contains(update.id); });
  for (RequestUpdate& update : updates) {
    if (update.scheduled) *update.scheduled += clock_offset;
  }
  sink_(arrival.output);
  for (const RequestUpdate& lost : updates) {
    dropped_.insert(lost.id);
    abort_request(lost.id);
  }
}

void RemoteReplica::end_dropped() {
  std::erase_if(dropped_, [&](RequestId id) {
    StepOutput output{number_,
                      {{.id = id, .finish = FinishReason::OutOfMemory, .error = kOutOfMemoryMessage}}};
    sink_(output);
    return output.updates.empty();
  });
}

}  // namespace moesaic
