#include "tools/eval/evaluation.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/memory/allocation.h"
#include "core/threads/thread_pool.h"
#include "tools/eval/predictor.h"

namespace moesaic {
namespace {

// Sums over the scored tokens, in the text's order.
class Tally {
 public:
  explicit Tally(const Windows& windows) : window_count_(windows.size()) {}

  void add(const Prediction& ours) {
    ++tokens_;
    logprobs_ += ours.logprob;
  }

  void add(const Prediction& ours, double other_logprob, double divergence, bool same_best) {
    add(ours);
    compared_ = true;
    other_logprobs_ += other_logprob;
    divergences_ += divergence;
    agreements_ += same_best ? 1 : 0;
    const double difference = std::abs(other_logprob - ours.logprob);
    differences_ += difference;
    largest_difference_ = std::max(largest_difference_, difference);
  }

  void end_window() {
    ++windows_done_;
    if (Clock::now() - last_progress_ < std::chrono::seconds(10)) return;
    last_progress_ = Clock::now();
    log::info("Window {} of {}: perplexity {:.4f} so far", windows_done_, window_count_, result().perplexity);
  }

  Evaluation result() const {
    const auto mean = [&](double sum) { return sum / static_cast<double>(tokens_); };
    Evaluation evaluation{windows_done_, tokens_, std::exp(-mean(logprobs_))};
    if (compared_) {
      evaluation.against = {.perplexity = std::exp(-mean(other_logprobs_)),
                            // Rounding can make it negative.
                            .kl_divergence = std::max(0.0, mean(divergences_)),
                            .top1_agreement = mean(agreements_),
                            .mean_logprob_difference = mean(differences_),
                            .max_logprob_difference = largest_difference_};
    }
    return evaluation;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::size_t window_count_;
  std::size_t windows_done_ = 0;
  Clock::time_point last_progress_ = Clock::now();
  std::int64_t tokens_ = 0;
  bool compared_ = false;
  double logprobs_ = 0;
  double other_logprobs_ = 0;
  double divergences_ = 0;
  double agreements_ = 0;
  double differences_ = 0;
  double largest_difference_ = 0;
};

double divergence(const Prediction& other, const Prediction& ours) {
  double sum = 0;
  for (std::size_t token = 0; token < other.logits.size(); ++token) {
    const double logprob = other.logprob_of(token);
    sum += std::exp(static_cast<float>(logprob)) * (logprob - ours.logprob_of(token));
  }
  return sum;
}

double divergence(const ReportedPrediction& other, const Prediction& ours) {
  double sum = 0;
  double other_rest = 1;
  double our_rest = 1;
  for (const auto& [token, logprob] : other.top) {
    if (token >= std::ssize(ours.logits)) {
      fail("the server predicts token {}, but the vocabulary here has {}: it has another tokenizer", token,
           ours.logits.size());
    }
    const double probability = std::exp(double{logprob});
    sum += probability * (logprob - ours.logprob_of(token));
    other_rest -= probability;
    our_rest -= std::exp(ours.logprob_of(token));
  }
  constexpr double kRounding = 1e-7;  // A smaller remainder is lost in float32 logprobs.
  other_rest = std::max(other_rest, kRounding);
  return sum + other_rest * std::log(other_rest / std::max(our_rest, kRounding));
}

// Servers whose logits have 16 bits often report ties.
bool is_best(TokenId token, const ReportedPrediction& report) {
  const auto entry = std::ranges::find(report.top, token, &TokenLogprob::token);
  return entry != report.top.end() &&
         entry->logprob == std::ranges::max(report.top, {}, &TokenLogprob::logprob).logprob;
}

int vocabulary_size(const StartupPlan& startup) { return startup.sizes.limits.vocabulary_size; }

StartupPlan plan_for(const std::filesystem::path& folder, EngineOptions options, const Windows& windows) {
  if (!options.max_num_seqs) options.max_num_seqs = 1;
  StartupPlan startup(folder, Config::of_model(folder, options.hf_overrides), options);
  if (std::ssize(windows.front()) > startup.sizes.max_model_len) {
    fail("--window: {} tokens do not fit the context length of {}, which is {}", windows.front().size(),
         folder.string(), startup.sizes.max_model_len);
  }
  for (const std::vector<TokenId>& window : windows) {
    if (const TokenId largest = std::ranges::max(window); largest >= vocabulary_size(startup)) {
      fail("{}: the tokenizer gives token {}, but vocab_size is {}", folder.string(), largest,
           vocabulary_size(startup));
    }
  }
  return startup;
}

void check_comparable(const StartupPlan& ours, const StartupPlan& other) {
  if (vocabulary_size(ours) != vocabulary_size(other)) {
    fail("--against: its vocabulary has {} tokens, but MODEL's has {}", vocabulary_size(other),
         vocabulary_size(ours));
  }
  const std::size_t bytes = ours.resident_bytes + other.resident_bytes;
  if (bytes >= this_machine().memory_bytes) {
    fail(
        "--against: the two models take {}, but this machine has {} of memory; VLLM_ASCEND_ENABLE_NZ=0 "
        "leaves weights in their files",
        format_bytes(bytes), format_bytes(this_machine().memory_bytes));
  }
}

}  // namespace

Evaluation evaluate(const std::filesystem::path& folder, const EngineOptions& options,
                    const Windows& windows) {
  Predictor model(plan_for(folder, options, windows));
  Tally tally(windows);
  for (const std::vector<TokenId>& window : windows) {
    model.begin(window);
    for (auto ours = model.next(); !ours.empty(); ours = model.next()) {
      for (const Prediction& prediction : ours) tally.add(prediction);
    }
    tally.end_window();
  }
  return tally.result();
}

Evaluation evaluate_against_model(const std::filesystem::path& folder, const EngineOptions& options,
                                  const Windows& windows, const std::filesystem::path& other_folder) {
  EngineOptions as_stored;
  as_stored.max_model_len = options.max_model_len;
  as_stored.max_num_batched_tokens = options.max_num_batched_tokens;
  as_stored.threads = options.threads;
  StartupPlan our_startup = plan_for(folder, options, windows);
  StartupPlan other_startup = plan_for(other_folder, as_stored, windows);
  check_comparable(our_startup, other_startup);
  Predictor model(std::move(our_startup));
  Predictor other_model(std::move(other_startup));

  ThreadPool threads(thread_count(options));
  std::vector<double> divergences;
  Tally tally(windows);
  for (const std::vector<TokenId>& window : windows) {
    model.begin(window);
    other_model.begin(window);
    for (auto ours = model.next(); !ours.empty(); ours = model.next()) {
      const std::span<const Prediction> others = other_model.next();
      divergences.resize(ours.size());
      threads.for_each(ours.size(), [&](std::size_t row, int /*thread*/) {
        divergences[row] = divergence(others[row], ours[row]);
      });
      for (std::size_t row = 0; row < ours.size(); ++row) {
        tally.add(ours[row], others[row].logprob, divergences[row], ours[row].best == others[row].best);
      }
    }
    tally.end_window();
  }
  return tally.result();
}

Evaluation evaluate_against_reports(const std::filesystem::path& folder, const EngineOptions& options,
                                    const Windows& windows, const Reporter& reporter) {
  Predictor model(plan_for(folder, options, windows));
  Tally tally(windows);
  for (const std::vector<TokenId>& window : windows) {
    const std::vector<ReportedPrediction> reports = reporter(window);
    auto report = reports.begin();
    model.begin(window);
    for (auto ours = model.next(); !ours.empty(); ours = model.next()) {
      for (const Prediction& prediction : ours) {
        tally.add(prediction, report->logprob, divergence(*report, prediction),
                  is_best(prediction.best, *report));
        ++report;
      }
    }
    tally.end_window();
  }
  return tally.result();
}

}  // namespace moesaic
