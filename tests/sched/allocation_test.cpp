#include <gtest/gtest.h>

#include "sched/fake_model.h"
#include "support/allocation_count.h"

namespace moesaic::test {
namespace {

// These requests share prefixes, are pre-empted, draft, score their prompts and have rules, constraints and
// forced tokens.
std::vector<Request> busy_requests() {
  std::vector<Request> requests(6, request_of(40, 30));
  for (Request& request : requests) request.cache_salt = "a salt that is too long to lie in its string";
  requests[0].group = requests[1].group = requests[2].group = 1;
  requests[1].prompt_logprobs = 0;
  requests[2].penalties = {1.5, 0.5, 0.5};
  requests[3].allowed_tokens = {1, 2};
  requests[4].prompt.resize(3);
  requests[5].bad_words = {{1}};
  requests[5].allowed_tokens = {1};
  requests[3].forcer = std::make_shared<FakeForcer>(
      [](auto reply) { return reply.size() % 4 == 3 ? std::optional(7) : std::nullopt; });
  for (const int index : {0, 2}) {
    requests[index].constraint = std::make_shared<FakeConstraint>(
        [](auto reply, TokenId next) { return (reply.size() + next) % 3 != 0; });
  }
  return requests;
}

TEST(SchedulerMemory, WhicheverAllocationsFailEachRequestEndsRightOrOutOfMemory) {
  struct Case {
    int failures;
    bool all_groups, async;
  };
  for (const auto [failures, all_groups, async] :
       {Case{1, false, false}, Case{1000, false, false}, Case{1, true, false}, Case{1, true, true}}) {
    int out_of_memory = 0;
    bool all_failures_came = true;
    for (int first = 0; all_failures_came && !HasFailure(); ++first) {
      const std::vector<Request> requests = busy_requests();
      Simulation simulation({.max_sequences = 4,
                             .max_step_tokens = 32,
                             .kv_blocks = 9,
                             .prefix_caching = true,
                             .max_drafts = 2,
                             .async_scheduling = async,
                             .window = all_groups ? 20 : 0,
                             .window_blocks = 9,
                             .state_slots = all_groups ? 12 : 0});
      for (RequestId id = 0; id < requests.size(); ++id) simulation.scheduler().add(id, requests[id]);
      simulation.guess = [](const DraftJob&) { return std::vector{1, 2}; };
      simulation.allocations_until_failure = first;
      simulation.allocation_failures = failures;
      simulation.run_to_end();
      all_failures_came = simulation.allocations_until_failure == 0;
      for (RequestId id = 0; id < requests.size(); ++id) {
        Reply wanted = solo(requests[id]);
        const Reply& reply = simulation.replies[id];
        if (reply.finish == FinishReason::OutOfMemory) {
          ++out_of_memory;
          wanted.tokens.resize(reply.tokens.size());
          wanted = {wanted.tokens, reply.prompt_scores, reply.finish};
        }
        EXPECT_EQ(reply, wanted) << "request " << id << ", allocation " << first;
      }
    }
    EXPECT_GT(out_of_memory, 50);
  }
}

}  // namespace
}  // namespace moesaic::test
