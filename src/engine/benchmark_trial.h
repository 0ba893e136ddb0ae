#pragma once

#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/benchmark.h"
#include "engine/roofline.h"
#include "engine/runner.h"
#include "sched/scheduler.h"

namespace moesaic {

// A copy of the model, with one optimization off, that takes the same steps.
struct BenchmarkRival {
  std::optional<double> BenchmarkCase::* gain;
  Runner runner;
  std::vector<double> time_ratios;  // of each timed step, over that of the model itself
};

// One run of one benchmark case, on random tokens.
class BenchmarkTrial {
 public:
  struct Outcome {
    BenchmarkCase figures;
    int tokens = 0;
    std::vector<OpCost> costs;

    double bytes() const;
  };

  // A drafter must be the model's draft layer.
  BenchmarkTrial(Runner& runner, std::mt19937& random, std::span<BenchmarkRival> rivals = {},
                 Drafter* drafter = nullptr);

  Outcome prefill(int tokens, bool scored);
  Outcome decode(int batch, int context, int steps);

  // The parts of decode(). A step returns its seconds.
  void start_decoding(int batch, int context);
  double timed_step();
  Outcome outcome(std::string name, int tokens) const;

 private:
  // Follows one expert layer's counters from step to step.
  struct ExpertWatch {
    BufferId offsets, load;
    bool sees_every_token;
    std::vector<std::int64_t> before;  // the counters, before the timed step
    std::vector<std::int64_t> timed_load;
  };

  struct Step {
    const Batch* batch = nullptr;
    double seconds = 0;
  };

  TokenId random_token();
  Request random_request(int prompt_tokens, int max_tokens);
  Step step(bool timed);
  std::map<BufferId, int> count_experts();

  Runner& runner_;
  std::mt19937& random_;
  std::span<BenchmarkRival> rivals_;
  int drafts_;
  Scheduler scheduler_;
  std::set<RequestId> decoding_;
  std::vector<ExpertWatch> watches_;
  std::vector<int> experts_used_;
  double seconds_ = 0;
  std::vector<OpCost> costs_;
};

}  // namespace moesaic
