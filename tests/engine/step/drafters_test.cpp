#include "engine/step/drafters.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "sched/scheduler.h"
#include "support/allocation_count.h"
#include "support/paths.h"

namespace moesaic {
namespace {

constexpr int kDrafts = 3;

// Verification hides a broken draft, so these tests look at the drafts themselves.
class Mtp : public testing::Test {
 protected:
  using Drafts = std::map<std::pair<std::uint64_t, std::size_t>, std::vector<TokenId>>;  // by seed and length

  // The first three prompts share 16 tokens, and two of them many more. At this temperature the smallest
  // change in the draft layer's logits soon changes a draft.
  static Request request_for(int seed) {
    Request request{.sampling = {.temperature = 3}, .seed = seed, .max_tokens = 40};
    for (int i = 0; i < 36 + seed; ++i) request.prompt.push_back(300 + i * 37 % 500);
    if (seed >= 2) request.prompt[seed == 2 ? kKvBlockSize : 0] = 299;
    return request;
  }

  SchedulerStats serve(const SchedulerLimits& with) {
    Scheduler scheduler(with);
    for (int seed = 0; seed < 4; ++seed) scheduler.add(seed, request_for(seed));
    while (!scheduler.idle()) commit_and_draft(scheduler, runner.run(scheduler.next_batch()));
    return scheduler.stats();
  }

  // Two of every three steps run ahead if they can. Returns how many did.
  int serve_with_pauses(SchedulerLimits limits) {
    limits.async_scheduling = true;
    Scheduler scheduler(limits);
    for (int seed = 0; seed < 4; ++seed) scheduler.add(seed, request_for(seed));
    int steps_ahead = 0;
    for (int step = 0; !scheduler.idle(); ++step) {
      if (!scheduler.has_open_step()) runner.launch(scheduler.next_batch());
      runner.launch_lm_head(scheduler.batch());
      if (step % 3 == 0 || !scheduler.can_run_ahead()) {
        commit_and_draft(scheduler, runner.wait());
        continue;
      }
      ++steps_ahead;
      const std::int64_t before = allocations;
      drafter->keep_up(scheduler.close_step());
      draft_allocations += allocations - before;
      if (!scheduler.next_batch().tokens.empty()) runner.launch(scheduler.batch());
      scheduler.commit(runner.wait());
      scheduler.finish_step();
    }
    return steps_ahead;
  }

  void commit_and_draft(Scheduler& scheduler, std::span<const SampledToken> results) {
    const std::span<const DraftJob> jobs = scheduler.commit(results).draft_jobs;
    for (const DraftJob& job : jobs) job.drafts->reserve(kDrafts);
    const std::int64_t before = allocations;
    drafter->draft(jobs);
    draft_allocations += allocations - before;
    for (const DraftJob& job : jobs) {
      EXPECT_EQ(std::ssize(*job.drafts), job.wanted);
      if (job.wanted > 0) seen[{job.seed, job.tokens.size()}] = *job.drafts;
      if (withhold) job.drafts->clear();
    }
    scheduler.finish_step();
  }

  const std::filesystem::path folder = test::tiny_checkpoint("pangu-w8a8");
  const EngineOptions options{
      .max_model_len = 96, .max_num_seqs = 4, .speculation = {{.tokens = kDrafts}}, .threads = 1};
  ModelRunner runner{folder, Config::read(folder / "config.json"), options};
  std::unique_ptr<Drafter> drafter = make_drafter(runner, options);
  Drafts seen;
  bool withhold = false;  // With drafts withheld, every length comes up.
  std::int64_t draft_allocations = 0;
};

TEST_F(Mtp, DraftsDependOnNothingButTheSequence) {
  SchedulerLimits alone = runner.sizes().limits;
  alone.max_sequences = 1;
  alone.prefix_caching = false;
  withhold = true;
  serve(alone);
  const Drafts wanted = std::exchange(seen, {});
  withhold = false;

  struct Case {
    int step_tokens, kv_blocks;
    bool caching;
  };
  for (const auto [step_tokens, kv_blocks, caching] :
       {Case{256, 24, true}, Case{11, 24, false}, Case{256, 9, false}, Case{13, 8, true}}) {
    SCOPED_TRACE(testing::Message() << step_tokens << " tokens, " << kv_blocks << " KV blocks");
    SchedulerLimits limits = runner.sizes().limits;
    limits.max_step_tokens = step_tokens;
    limits.kv_blocks = kv_blocks;
    limits.prefix_caching = caching;
    const SchedulerStats stats = serve(limits);
    EXPECT_EQ(stats.preemptions > 0, kv_blocks < 24);
    EXPECT_EQ(stats.prefix_hits > 0, caching);
    EXPECT_GT(stats.accepted_by_position[0], 0);
    EXPECT_GT(seen.size(), 40U);
    for (const auto& [place, drafts] : std::exchange(seen, {})) {
      // A chunk that stops just short of its prompt's end drafts too.
      if (place.second == request_for(static_cast<int>(place.first)).prompt.size()) continue;
      std::vector<TokenId> start = wanted.at(place);
      start.resize(drafts.size());
      EXPECT_EQ(drafts, start) << "seed " << place.first << ", length " << place.second;
    }
  }
}

TEST_F(Mtp, TheLayerKeepsItsCacheWholeThroughStepsThatRunAhead) {
  // The run with pauses comes first, so that it finds nothing in the KV blocks.
  withhold = true;
  EXPECT_GT(serve_with_pauses(runner.sizes().limits), 20);
  const Drafts after_pauses = std::exchange(seen, {});
  serve(runner.sizes().limits);
  EXPECT_GT(after_pauses.size(), 40U);
  for (const auto& [place, drafts] : after_pauses)
    EXPECT_EQ(drafts, seen.at(place)) << "seed " << place.first << ", length " << place.second;

  draft_allocations = 0;
  serve_with_pauses(runner.sizes().limits);
  EXPECT_EQ(draft_allocations, 0);
}

TEST_F(Mtp, ReplaysAllocateNothingOnceTheirSizesHaveBeenSeen) {
  serve(runner.sizes().limits);
  draft_allocations = 0;
  Scheduler scheduler(runner.sizes().limits);
  for (int seed = 0; seed < 2; ++seed) {
    Request request = request_for(seed);
    request.logprobs = 5;
    request.penalties.presence = 1;
    request.bad_words = {{7}};
    scheduler.add(seed, std::move(request));
  }
  const std::int64_t at_start = allocations;
  while (!scheduler.idle()) {
    const Batch& batch = scheduler.next_batch();
    const std::int64_t before = allocations;
    const std::span<const SampledToken> results = runner.run(batch);
    ASSERT_EQ(allocations, before);
    commit_and_draft(scheduler, results);
  }
  EXPECT_EQ(draft_allocations, 0);
  EXPECT_GT(allocations, at_start);  // the counter works: each update is a new vector
}

}  // namespace
}  // namespace moesaic
