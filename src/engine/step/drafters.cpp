#include "engine/step/drafters.h"

#include <algorithm>
#include <chrono>

#include "sched/speculation/adaptive_drafter.h"
#include "sched/speculation/ngram_drafter.h"

namespace moesaic {
namespace {

// This drafter uses the model's own draft layer (MTP). The first pass runs it over the rows that the step
// kept, from the backbone's states, which fills its cache and gives each sequence's first draft. Each later
// pass takes one row for each sequence, from the layer's own last state. Those rows' slots are written again,
// from the backbone's states, before anything relies on them.
class MtpDrafter final : public Drafter {
 public:
  explicit MtpDrafter(ModelRunner& runner) : runner_(runner) {
    // Nothing grows in a step, where a failed allocation could not be blamed on one request.
    const SchedulerLimits& limits = runner.sizes().limits;
    batch_.reserve(limits.max_step_tokens, limits.max_sequences);
    state_rows_.reserve(limits.max_step_tokens);
    sampling_jobs_.reserve(limits.max_sequences);
    sampled_jobs_.reserve(limits.max_sequences);
  }

  void draft(std::span<const DraftJob> jobs) override {
    begin_pass();
    for (const DraftJob& job : jobs) add_kept_rows(job);
    for (auto states = ModelRunner::States::Backbone; !batch_.tokens.empty();
         states = ModelRunner::States::Draft) {
      const std::span<const SampledToken> results = runner_.run_draft(batch_, states, state_rows_);
      begin_pass();
      for (std::size_t output = 0; output < results.size(); ++output) {
        const DraftJob& job = *sampled_jobs_[output];
        job.drafts->push_back(results[output].token);
        if (std::ssize(*job.drafts) < job.wanted) add_draft_row(job, static_cast<int>(output));
      }
    }
  }

  void keep_up(std::span<const DraftJob> jobs) override {
    begin_pass();
    for (const DraftJob& job : jobs) add_kept_rows(job);
    if (!batch_.tokens.empty()) runner_.launch_draft(batch_, ModelRunner::States::Backbone, state_rows_);
  }

 private:
  void begin_pass() {
    batch_.clear();
    state_rows_.clear();
    std::swap(sampled_jobs_, sampling_jobs_);
    sampling_jobs_.clear();
  }

  void add_kept_rows(const DraftJob& job) {
    // The last token of a sequence that has ended without a sample has no next one.
    const int last = static_cast<int>(job.tokens.size()) - 1;
    const int end = job.pending_output ? job.end : std::min(job.end, last);
    if (end <= job.first) return;
    batch_.block_tables.push_back(job.tables);
    for (int position = job.first; position < end; ++position) {
      if (position == last) {
        batch_.add_placeholder(job.pending_output.value(), position);
      } else {
        batch_.add_token(job.tokens[position + 1], position);
      }
      state_rows_.push_back(job.first_row + position - job.first);
    }
    if (job.wanted > 0) add_output(job);
  }

  void add_draft_row(const DraftJob& job, int state_row) {
    batch_.block_tables.push_back(job.tables);
    batch_.add_token(job.drafts->back(), job.end - 1 + static_cast<int>(job.drafts->size()));
    state_rows_.push_back(state_row);
    add_output(job);
  }

  // Samples the last row with the random draw that will verify the draft, so that the draft layer and the
  // backbone mostly choose the same token where their distributions are close.
  void add_output(const DraftJob& job) {
    const int position = batch_.tokens.back().position + 2;
    batch_.outputs.push_back(
        {batch_.next_row() - 1, {.params = job.sampling, .seed = job.seed, .position = position}});
    sampling_jobs_.push_back(&job);
  }

  ModelRunner& runner_;
  Batch batch_;
  std::vector<std::int32_t> state_rows_;
  // These give the job of each output, for the pass that is being built and for the pass before it.
  std::vector<const DraftJob*> sampling_jobs_;
  std::vector<const DraftJob*> sampled_jobs_;
};

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

std::unique_ptr<Drafter> make_drafter(ModelRunner& runner, const EngineOptions& options) {
  const SchedulerLimits& limits = runner.sizes().limits;
  if (!options.speculation || limits.max_drafts == 0) return nullptr;
  const SpeculationOptions& speculation = *options.speculation;
  std::unique_ptr<Drafter> layer = limits.draft_layer ? std::make_unique<MtpDrafter>(runner) : nullptr;
  if (limits.adaptive_drafts)
    return std::make_unique<AdaptiveDrafter>(limits, std::move(layer), steady_seconds);
  if (speculation.method == SpeculationOptions::Method::Mtp) return layer;
  return std::make_unique<NgramDrafter>(speculation.lookup_min, speculation.lookup_max);
}

}  // namespace moesaic
