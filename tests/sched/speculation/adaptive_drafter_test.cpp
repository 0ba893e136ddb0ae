#include "sched/speculation/adaptive_drafter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "sched/speculation/draft_history.h"

namespace moesaic {
namespace {

constexpr int kDraftLimit = 15;
constexpr int kPromptTokens = 400;
constexpr int kReplyTokens = 300;

// These give a step's seconds for its rows.
double shared_weights(int rows) { return 1 + 0.03 * (rows - 1); }
double arithmetic_bound(int rows) { return rows; }
// A row reads 8 of 128 experts, and those are half of a one-row step.
double sparse_experts(int rows) { return 0.48 + 0.02 * rows + 8 * (1 - std::pow(15.0 / 16, rows)); }
double dear_second_row(int rows) { return rows == 1 ? 1 : 2.2 + 0.02 * rows; }

// A Workload describes the replies of a simulated model, and what its steps cost.
struct Workload {
  double (*step_seconds)(int rows) = sparse_experts;
  int sequences = 1;
  int peer_sequences = 0;
  // A reply copies runs of its prompt, with this chance of going on at each token. Prose has 0.3.
  double copying = 0.3;
  int new_tokens = 1;      // between two runs
  double layer_right = 0;  // the chance of each draft
  double layer_seconds = 0.08;
  double noise = 0;  // the deviation of a time's logarithm; with any, the host also stalls and changes speed
};

// A Race runs an AdaptiveDrafter on simulated costs, and compares its time with that of plain steps.
class Race {
 public:
  explicit Race(bool has_layer, unsigned seed = 1, int max_step_tokens = 2048, bool async = false)
      : async_(async),
        random_(seed),
        drafter_({.max_sequences = 16,
                  .max_step_tokens = max_step_tokens,
                  .max_drafts = kDraftLimit,
                  .async_scheduling = async},
                 has_layer ? std::make_unique<Layer>(*this) : nullptr, [this] { return clock_; }) {}

  // Returns how many times as fast as plain steps these steps were. A reply that ends is replaced.
  double run(const Workload& workload, int steps) {
    workload_ = workload;
    seconds_ = 0;
    replies_.clear();
    while (std::ssize(replies_) < workload.sequences) replies_.push_back(new_reply());
    int tokens = 0;
    for (int step = 0; step < steps; ++step) tokens += take_step();
    const int sequences = workload.sequences + workload.peer_sequences;
    return tokens * workload.step_seconds(sequences) / sequences / seconds_;
  }

  int max_rows = 0;
  int layer_jobs = 0;
  int steps_ahead = 0;

 private:
  struct Reply {
    std::vector<TokenId> text;  // the prompt and the whole reply
    int length = kPromptTokens;
    std::vector<TokenId> drafts;
    DraftHistory history;
  };

  struct Layer final : Drafter {
    explicit Layer(Race& owner) : race(owner) {}
    void draft(std::span<const DraftJob> jobs) override {
      int passes = 0;
      for (const DraftJob& job : jobs) {
        const Reply& reply = race.replies_[job.seed];
        for (int draft = 0; draft < job.wanted; ++draft)
          job.drafts->push_back(race.happens(race.workload_.layer_right) ? reply.text[reply.length + draft]
                                                                         : -1);
        passes = std::max(passes, job.wanted);
        ++race.layer_jobs;
      }
      race.spend(0.005 + passes * race.workload_.layer_seconds);
    }
    Race& race;
  };

  double uniform() { return static_cast<double>(random_()) / 0x1p32; }
  bool happens(double chance) { return uniform() < chance; }

  Reply new_reply() {
    Reply reply;
    const auto any_token = [&] { return static_cast<TokenId>(random_() % 3000); };
    while (reply.text.size() < kPromptTokens) reply.text.push_back(any_token());
    while (reply.text.size() < kPromptTokens + kReplyTokens) {
      for (auto from = random_() % kPromptTokens; happens(workload_.copying); ++from)
        reply.text.push_back(reply.text[from]);
      std::generate_n(std::back_inserter(reply.text), workload_.new_tokens, any_token);
    }
    reply.text.resize(kPromptTokens + kReplyTokens);
    return reply;
  }

  // Counts the true time, and returns what a clock would show.
  double spend(double seconds) {
    seconds_ += seconds;
    if (workload_.noise > 0) {
      if (happens(0.01)) slowness_ = 1 + uniform();
      const double bell = 2 * (uniform() + uniform() + uniform() - 1.5);
      seconds *= slowness_ * std::exp(workload_.noise * bell) * (happens(0.02) ? 10 : 1);
    }
    clock_ += seconds;
    return seconds;
  }

  int take_step() {
    const int peers = workload_.peer_sequences;
    int rows = 0;
    int tokens = peers;
    std::vector<DraftJob> jobs;
    for (Reply& reply : replies_) {
      const auto right =
          std::mismatch(reply.drafts.begin(), reply.drafts.end(), &reply.text[reply.length]).first;
      const int gained = 1 + static_cast<int>(right - reply.drafts.begin());
      rows += 1 + static_cast<int>(reply.drafts.size());
      tokens += gained;
      reply.length += gained;
      reply.drafts.clear();
      if (reply.length == std::ssize(reply.text)) reply = new_reply();
      jobs.push_back({.tokens = std::span(reply.text).first(reply.length),
                      .wanted = std::min(kDraftLimit, static_cast<int>(reply.text.size()) - reply.length - 1),
                      .seed = jobs.size(),
                      .drafts = &reply.drafts,
                      .history = &reply.history});
    }
    max_rows = std::max(max_rows, rows);
    const bool was_launched = runs_ahead_;
    runs_ahead_ = async_ && rows == workload_.sequences && drafter_.is_paused();
    const double seconds = spend(workload_.step_seconds(rows + peers));
    drafter_.note_step({{workload_.sequences, rows, rows},
                        {peers, peers, peers},
                        was_launched || runs_ahead_ ? 0 : seconds});
    if (runs_ahead_) {
      ++steps_ahead;
      drafter_.observe(jobs);
    } else {
      drafter_.draft(jobs);
    }
    for (const DraftJob& job : jobs) EXPECT_LE(std::ssize(*job.drafts), job.wanted);
    return tokens;
  }

  const bool async_;
  bool runs_ahead_ = false;
  std::mt19937 random_;
  Workload workload_;
  std::vector<Reply> replies_;
  double clock_ = 0;
  double slowness_ = 1;
  double seconds_ = 0;
  AdaptiveDrafter drafter_;
};

// Each test runs with an exact clock and with noisy ones, on several seeds.
class Adaptive : public testing::TestWithParam<std::tuple<double, unsigned>> {
 protected:
  static Race new_race(bool has_layer) { return Race(has_layer, std::get<1>(GetParam())); }
  static double speedup(Race& race, Workload workload, int steps = 3000) {
    workload.noise = std::get<0>(GetParam());
    return race.run(workload, steps);
  }
  static double speedup(bool has_layer, const Workload& workload) {
    Race fresh = new_race(has_layer);
    return speedup(fresh, workload);
  }
};

INSTANTIATE_TEST_SUITE_P(Clocks, Adaptive,
                         testing::Combine(testing::Values(0.0, 0.05, 0.2), testing::Values(1U, 2U)));

TEST_P(Adaptive, CopyingIsFasterWhereverRowsShareWork) {
  EXPECT_GT(speedup(false, {.step_seconds = shared_weights, .copying = 0.98}), 6);
  EXPECT_GT(speedup(false, {.step_seconds = sparse_experts, .copying = 0.98}), 1.9);
  EXPECT_GT(speedup(false, {.step_seconds = dear_second_row, .copying = 0.98}), 4);
}

TEST_P(Adaptive, CostsAtMostTwoPercentWhereDraftsCannotPay) {
  for (const auto step_seconds : {sparse_experts, arithmetic_bound, dear_second_row}) {
    for (const int sequences : {1, 16})
      EXPECT_GT(speedup(false, {.step_seconds = step_seconds, .sequences = sequences}), 0.98) << sequences;
  }
}

// Nearly every draft is right, and costs just what it saves. A noisy clock cannot tell that from a small
// gain.
TEST_P(Adaptive, LosesLittleInATie) {
  EXPECT_GT(speedup(false, {.step_seconds = arithmetic_bound, .copying = 0.98}), 0.95);
}

TEST_P(Adaptive, TakesUnlikelyDraftsWhereRowsAreCheap) {
  EXPECT_GT(speedup(false, {.step_seconds = shared_weights, .copying = 0.5}), 1.1);
}

// The best fixed number of drafts is two, which gives 1.16, at a chance of 0.8.
TEST_P(Adaptive, UsesTheLayerAsFarAsItPays) {
  EXPECT_GT(speedup(true, {.layer_right = 0.8}), 1.1);
  EXPECT_GT(speedup(true, {.step_seconds = shared_weights, .layer_right = 0.8}), 2.2);
  EXPECT_GT(speedup(true, {.layer_right = 0.1}), 0.975);
  EXPECT_GT(speedup(true, {.step_seconds = shared_weights, .layer_right = 0.8, .layer_seconds = 1.5}), 0.96);
}

TEST_P(Adaptive, BothSourcesTogetherBeatEitherAlone) {
  const Workload mixed{.step_seconds = shared_weights, .copying = 0.97, .new_tokens = 20, .layer_right = 0.7};
  const double both = speedup(true, mixed);
  EXPECT_GT(both, 1.2 * speedup(false, mixed));
  EXPECT_GT(both, 1.2 * speedup(true, {.step_seconds = shared_weights, .copying = 0, .layer_right = 0.7}));
}

TEST_P(Adaptive, RecoversAfterALongSpellWithoutDrafts) {
  Race prose = new_race(false);
  speedup(prose, {.copying = 0}, 10'000);
  EXPECT_GT(speedup(prose, {.copying = 0.98}, 100), 1.7);

  const auto after_spell = [](bool has_layer, const Workload& spell, const Workload& next) {
    Race race = new_race(has_layer);
    speedup(race, spell, 5000);
    speedup(race, next);
    return speedup(race, next, 1000);
  };
  const Workload cheap_rows{.step_seconds = shared_weights, .copying = 0.9};
  EXPECT_GT(after_spell(false, {.step_seconds = arithmetic_bound, .copying = 0.9}, cheap_rows), 2.5);
  EXPECT_GT(after_spell(true, {.copying = 0, .layer_right = 0}, {.copying = 0, .layer_right = 0.9}), 1.2);
  const Workload cheap_layer{.step_seconds = shared_weights, .copying = 0, .layer_right = 0.8};
  Workload dear_layer = cheap_layer;
  dear_layer.layer_seconds = 2;
  EXPECT_GT(after_spell(true, dear_layer, cheap_layer), 1.8);
}

TEST_P(Adaptive, CountsWhatItsRowsCostTheReplicasThatStepWithIt) {
  EXPECT_GT(speedup(false, {.step_seconds = arithmetic_bound, .peer_sequences = 7, .copying = 0.7}), 0.98);
}

TEST_P(Adaptive, PausesForAsyncSchedulingUntilDraftsPay) {
  Race race(false, std::get<1>(GetParam()), 2048, true);
  speedup(race, {.sequences = 256}, 250);
  EXPECT_GT(race.steps_ahead, 225);
  EXPECT_GT(speedup(race, {.step_seconds = shared_weights, .copying = 0.98}, 300), 5);

  Race with_layer(true, std::get<1>(GetParam()), 2048, true);
  speedup(with_layer, {.step_seconds = arithmetic_bound, .sequences = 16, .layer_right = 0.3}, 1000);
  EXPECT_GT(with_layer.steps_ahead, 750);
  EXPECT_GT(speedup(with_layer, {.step_seconds = shared_weights, .layer_right = 0.8}), 2);
}

TEST(AdaptiveDrafter, LeavesHalfOfTheSpareRowsToPrompts) {
  Race race(false, 1, 10);
  race.run({.step_seconds = shared_weights, .sequences = 2, .copying = 0.99}, 200);
  EXPECT_EQ(race.max_rows, 6);
}

TEST(AdaptiveDrafter, GivesTheLayerEveryJobEvenWithoutDrafts) {
  Race race(true);
  race.run({.step_seconds = arithmetic_bound, .sequences = 3}, 500);
  EXPECT_EQ(race.layer_jobs, 1500);
}

TEST(StepCostModel, LearnsTheCostOfRowsOnAHostWhoseSpeedChanges) {
  std::mt19937 random(1);
  StepCostModel costs;
  for (int step = 0; step < 2000; ++step) {
    const int rows = 1 + static_cast<int>(random() % 8);
    costs.record_step(1, rows, sparse_experts(rows) * (step / 100 % 2 == 0 ? 1 : 2));
  }
  for (const int rows : {2, 4, 8}) {
    const auto [low, high] = costs.step_cost(1, rows);
    EXPECT_NEAR(std::sqrt(low * high) / sparse_experts(rows), 1, 0.04);
    EXPECT_LT(high / low, 1.1);
  }
}

}  // namespace
}  // namespace moesaic
