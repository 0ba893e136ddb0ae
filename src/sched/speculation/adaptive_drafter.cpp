#include "sched/speculation/adaptive_drafter.h"

#include <algorithm>
#include <utility>

#include "sched/speculation/draft_history.h"

namespace moesaic {
namespace {

// Drafts must pay for this many times their estimated cost, so that near a tie errors do not make steps
// slower.
constexpr double kCostMargin = 1.1;
// After this many decode steps without drafts, one is taken whatever the estimates say, to put them to the
// test.
constexpr int kProbeInterval = 200;
// This is an estimate of what async scheduling gains on a GPU, by hiding the host's share of a step.
constexpr double kOverlapGain = 1.05;
// The end of a pause costs one step's drafts, and drafts come in runs, so a pause starts only after this many
// steps without any.
constexpr int kStepsToPause = 8;
// The running sequences divide this among their look-up indexes, which may each take twice their share.
constexpr std::size_t kLookupBytes = std::size_t{16} << 20;
constexpr float kMinChance = 0.05F;
constexpr float kPredictedShareRate = 0.06F;

}  // namespace

float AdaptiveDrafter::Chain::expected(int count) const {
  float sum = 0;
  for (int position = std::min(count, length) - 1; position >= 0; --position)
    sum = chances[position] * (1 + sum);
  return sum;
}

AdaptiveDrafter::AdaptiveDrafter(const SchedulerLimits& limits, std::unique_ptr<Drafter> layer, Clock clock)
    : max_step_tokens_(limits.max_step_tokens),
      overlap_gain_(limits.async_scheduling ? kOverlapGain : 1),
      layer_(std::move(layer)),
      clock_(std::move(clock)) {
  // Nothing grows in a step, where a failed allocation could not be blamed on one request.
  candidates_.reserve(limits.max_sequences);
  offers_.reserve(static_cast<std::size_t>(limits.max_sequences) * limits.max_drafts);
  layer_jobs_.reserve(limits.max_sequences);
}

// Replicas that step together pay for each other's rows, so their steps count as one.
void AdaptiveDrafter::note_step(const TimedStep& step) {
  peer_sequences_ = step.peers.sequences;
  const int rows = step.own.rows + step.peers.rows;
  step_was_timed_ = step.own.outputs + step.peers.outputs == rows;
  if (!step_was_timed_) return;
  plain_steps_ = step.own.rows > step.own.sequences ? 0 : std::min(plain_steps_ + 1, kProbeInterval);
  costs_.record_step(step.own.sequences + peer_sequences_, rows, step.seconds);
}

void AdaptiveDrafter::draft(std::span<const DraftJob> jobs) {
  find_candidates(jobs);
  if (layer_) run_layer(jobs);

  // The layer's time is spent by now, and the look-ups may have confirmed its drafts.
  offers_.clear();
  for (Candidate& candidate : candidates_) {
    const Chain& chain = candidate.uses_layer ? candidate.layer : candidate.lookup;
    offer(candidate, chain, chain.length);
  }
  choose_offers(0);
  for (const Candidate& candidate : candidates_) {
    const auto& tokens = (candidate.uses_layer ? candidate.layer : candidate.lookup).tokens;
    jobs[candidate.job].drafts->assign(tokens.begin(), tokens.begin() + candidate.chosen);
  }
  note_choice();
}

bool AdaptiveDrafter::is_paused() const { return steps_to_pause_ == 0; }

void AdaptiveDrafter::keep_up(std::span<const DraftJob> jobs) {
  if (layer_) layer_->keep_up(jobs);
}

void AdaptiveDrafter::observe(std::span<const DraftJob> jobs) {
  find_candidates(jobs);
  plan(layer_ ? best_layer_drafts() : 0);
  note_choice();
}

void AdaptiveDrafter::note_choice() {
  const bool chose_any =
      std::ranges::any_of(candidates_, [](const Candidate& each) { return each.chosen > 0; });
  steps_to_pause_ = chose_any ? kStepsToPause : std::max(steps_to_pause_ - 1, 0);
}

void AdaptiveDrafter::find_candidates(std::span<const DraftJob> jobs) {
  acceptance_.age();
  candidates_.clear();
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const DraftJob& job = jobs[index];
    if (job.wanted == 0) continue;
    learn(job, kLookupBytes / jobs.size());
    candidates_.push_back({.job = index, .lookup = look_up(job), .layer = expect_of_layer(job)});
  }
}

// Compares what each source predicted with the tokens that the sequence has gained.
void AdaptiveDrafter::learn(const DraftJob& job, std::size_t lookup_bytes) {
  DraftHistory& history = *job.history;
  LookupIndex& lookup = history.lookup;
  if (lookup.length() == 0) return lookup.extend(job.tokens, lookup_bytes);

  const std::span<const TokenId> gained = job.tokens.subspan(lookup.length());
  AcceptanceModel::age(history.acceptance);
  const int judged = std::min(std::exchange(history.layer_draft_count, 0), static_cast<int>(gained.size()));
  for (int position = 0; position < judged; ++position) {
    const bool right = history.layer_drafts[position] == gained[position];
    acceptance_.record(history.acceptance, DraftKind::of_layer(position), right);
    if (!right) break;
  }
  for (const TokenId token : gained) {
    const auto [length, next] = lookup.match();
    const bool right = length > 0 && job.tokens[next] == token;
    if (length > 0)
      acceptance_.record(history.acceptance, DraftKind::of_lookup(length, history.predicted_share), right);
    history.predicted_share += kPredictedShareRate * ((right ? 1.0F : 0.0F) - history.predicted_share);
    lookup.extend(job.tokens.first(lookup.length() + 1), lookup_bytes);
  }
}

AdaptiveDrafter::Chain AdaptiveDrafter::look_up(const DraftJob& job) const {
  const DraftHistory& history = *job.history;
  const auto [length, next] = history.lookup.match();
  Chain chain{.length = length > 0 ? job.wanted : 0};
  // A continuation that reaches the end of the sequence repeats from its start.
  const std::span<const TokenId> period = job.tokens.subspan(next);
  for (int position = 0; position < chain.length; ++position) {
    chain.tokens[position] = period[position % period.size()];
    chain.chances[position] = acceptance_.chance(
        history.acceptance, DraftKind::of_lookup(length + position, history.predicted_share));
  }
  return chain;
}

AdaptiveDrafter::Chain AdaptiveDrafter::expect_of_layer(const DraftJob& job) const {
  Chain chain{.length = layer_ ? std::min(job.wanted, kMaxLayerDrafts) : 0};
  for (int position = 0; position < chain.length; ++position)
    chain.chances[position] = acceptance_.chance(job.history->acceptance, DraftKind::of_layer(position));
  return chain;
}

void AdaptiveDrafter::offer(Candidate& candidate, const Chain& chain, int count) {
  candidate.chosen = 0;
  float chance = 1;
  for (int position = 0; position < std::min(count, chain.length); ++position) {
    chance *= chain.chances[position];
    if (chance < kMinChance) return;
    offers_.push_back({chance, &candidate});
  }
}

// Takes as many of the likeliest offers as give the most tokens for the step's time, and returns that rate. A
// chain's chances only fall, so each candidate gets a run from its start.
double AdaptiveDrafter::choose_offers(int layer_drafts) {
  std::ranges::sort(offers_, std::greater{}, &Offer::chance);
  const auto own_sequences = static_cast<int>(candidates_.size());
  const int sequences = own_sequences + peer_sequences_;
  // Drafts get their rows before waiting prompts do, so they leave those half of the spare ones.
  const int limit = std::min(static_cast<int>(offers_.size()), (max_step_tokens_ - own_sequences) / 2);
  const auto rate = [&](double tokens, double row_cost) {
    return tokens /
           (1 + costs_.layer_upkeep() + kCostMargin * (row_cost + layer_drafts * costs_.layer_draft_cost()));
  };
  const double plain_rate = overlap_gain_ * rate(sequences, 0);
  double tokens = sequences;
  double best_rate = plain_rate;
  int best_count = 0;
  bool may_lose = false;
  for (int count = 1; count <= limit; ++count) {
    tokens += offers_[count - 1].chance;
    // Hoping for the low end makes a step try what is uncertain, and so measure it.
    const auto [low, high] = costs_.step_cost(sequences, sequences + count);
    if (rate(tokens, low - 1) <= best_rate) continue;
    best_rate = rate(tokens, low - 1);
    best_count = count;
    may_lose = rate(tokens, high - 1) < plain_rate;
  }
  // Only a plain step beside a step with drafts can show that they lose.
  if (may_lose && plain_steps_ == 0) return plain_rate;
  if (plain_steps_ == kProbeInterval && limit > 0) best_count = std::max(best_count, 1);
  for (const Offer& taken : std::span(offers_).first(best_count)) ++taken.candidate->chosen;
  return best_rate;
}

// Gives each candidate the better source and its number of drafts, if the layer makes up to this many.
// Returns the expected rate.
double AdaptiveDrafter::plan(int layer_drafts) {
  offers_.clear();
  for (Candidate& candidate : candidates_) {
    candidate.uses_layer = candidate.layer.expected(layer_drafts) > candidate.lookup.expected(layer_drafts);
    if (candidate.uses_layer) {
      offer(candidate, candidate.layer, layer_drafts);
    } else {
      offer(candidate, candidate.lookup, kMaxDraftTokens);
    }
  }
  return choose_offers(layer_drafts);
}

int AdaptiveDrafter::best_layer_drafts() {
  std::array<double, kMaxLayerDrafts + 1> rates{};
  for (int drafts = 0; drafts <= kMaxLayerDrafts; ++drafts) rates[drafts] = plan(drafts);
  const int least = plain_steps_ == kProbeInterval ? 1 : 0;
  return static_cast<int>(std::max_element(rates.begin() + least, rates.end()) - rates.begin());
}

void AdaptiveDrafter::run_layer(std::span<const DraftJob> jobs) {
  plan(best_layer_drafts());
  layer_jobs_.assign(jobs.begin(), jobs.end());
  int passes = 0;
  for (Candidate& candidate : candidates_) {
    candidate.uses_layer = candidate.uses_layer && candidate.chosen > 0;
    const int wanted = candidate.uses_layer ? candidate.chosen : 0;
    layer_jobs_[candidate.job].wanted = wanted;
    passes = std::max(passes, wanted);
  }
  const double start = clock_();
  layer_->draft(layer_jobs_);
  if (step_was_timed_) costs_.record_layer(passes, clock_() - start);
  for (Candidate& candidate : candidates_) {
    if (candidate.uses_layer) merge_layer_drafts(candidate, jobs[candidate.job]);
  }
}

// Where the two sources agree, a draft is at least as likely as either says. If they agree to the end of the
// layer's drafts, the look-up continues them.
void AdaptiveDrafter::merge_layer_drafts(Candidate& candidate, const DraftJob& job) {
  Chain& layer = candidate.layer;
  const Chain& lookup = candidate.lookup;
  layer.length = job.history->layer_draft_count = static_cast<int>(job.drafts->size());
  std::ranges::copy(*job.drafts, layer.tokens.begin());
  std::ranges::copy(*job.drafts, job.history->layer_drafts.begin());
  for (int position = 0; position < lookup.length; ++position) {
    if (position == layer.length) {
      layer.tokens[position] = lookup.tokens[position];
      layer.chances[position] = 0;
      ++layer.length;
    }
    if (layer.tokens[position] != lookup.tokens[position]) return;
    layer.chances[position] = std::max(layer.chances[position], lookup.chances[position]);
  }
}

}  // namespace moesaic
