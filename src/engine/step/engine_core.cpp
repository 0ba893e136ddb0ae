#include "engine/step/engine_core.h"

#include <chrono>
#include <exception>
#include <optional>

#include "core/machine.h"

namespace moesaic {
namespace {

// An idle loop offers the last updates of dropped requests this often.
constexpr std::chrono::milliseconds kDroppedRetryInterval{10};

StepSize size_of(const Batch& batch) {
  const auto samples =
      std::ranges::count_if(batch.outputs, [](const auto& output) { return output.request.given_token < 0; });
  return {static_cast<int>(batch.block_tables.size()), batch.next_row(), static_cast<int>(samples)};
}

}  // namespace

EngineCore::EngineCore(int replica, const SchedulerLimits& limits, ModelExecutor& model, Drafter* drafter,
                       OutputSink sink, FailureHandler failed)
    : mask_pool_(this_machine().cores, [this] { inbox_.wake_up(); }),
      expert_load_([&model] { return model.expert_load(); }),
      model_(model),
      drafter_(drafter),
      sink_(std::move(sink)),
      failed_(std::move(failed)),
      scheduler_(limits, std::bind_front(&MaskPool::post, &mask_pool_)),
      pacer_(scheduler_),
      requests_(replica, scheduler_, limits.max_sequences, [this](StepOutput& output) { emit(output); }),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void EngineCore::run(const std::stop_token& stop) {
  ProgressFlag::of_this_thread = &progress_;
  try {
    for (bool stepped = false; !stop.stop_requested();) {
      admit_requests(stop, (stepped && !scheduler_.idle()) || model_.has_waiting_peers());
      stepped = !scheduler_.idle() && step();
      if (!stepped && model_.has_waiting_peers()) model_.run_dummy_batch();
      requests_.end_dropped();
    }
  } catch (const std::exception& fault) {
    healthy_ = false;
    if (!stop.stop_requested()) fail_requests_until(stop, fault.what());
  }
  stopping_ = true;
  admit_requests(stop, true);
  requests_.end_all(FinishReason::Abort);
  stopped_ = true;
}

bool EngineCore::step() {
  const bool was_launched = scheduler_.has_open_step();  // by the last step's run_ahead()
  const Batch& batch = pacer_.begin_step();
  requests_.report_running();
  if (batch.tokens.empty()) return false;

  if (!was_launched) model_.launch(batch);
  pacer_.await_masks(inbox_, model_);  // The mask pool builds them while the backbone runs.
  scheduler_.apply_masks();
  model_.launch_lm_head(batch);
  TimedStep timed{size_of(batch), model_.peer_batches()};
  std::optional<Scheduler::StepResult> result;
  const auto send_tokens = [this, &result] {
    if (!result) requests_.send(result.emplace(scheduler_.commit(model_.wait())).updates);
  };
  const bool ran_ahead = run_ahead(std::ref(send_tokens));

  send_tokens();  // Clients get their tokens before any time goes into drafts.
  if (!was_launched && !ran_ahead) timed.seconds = pacer_.step_seconds();
  if (drafter_ != nullptr) draft(timed, result.value().draft_jobs, ran_ahead);
  scheduler_.finish_step();
  expert_load_.end_step(scheduler_.idle(), scheduler_.has_open_step());
  pacer_.end_step();
  return true;
}

bool EngineCore::run_ahead(const std::function<void()>& send_tokens) {
  if (!scheduler_.can_run_ahead() || (drafter_ != nullptr && !drafter_->is_paused())) return false;
  const std::span<const DraftJob> jobs = scheduler_.close_step();
  if (drafter_ != nullptr) drafter_->keep_up(jobs);
  const Batch& next = pacer_.next_batch();
  if (!next.tokens.empty()) model_.launch_ahead(next, send_tokens);
  return true;
}

void EngineCore::draft(const TimedStep& step, std::span<const DraftJob> jobs, bool ran_ahead) {
  drafter_->note_step(step);
  if (ran_ahead) {
    drafter_->observe(jobs);
  } else {
    drafter_->draft(jobs);
  }
}

void EngineCore::admit_requests(const std::stop_token& stop, bool has_work) {
  std::optional<std::chrono::milliseconds> timeout;
  if (requests_.has_dropped()) timeout = kDroppedRetryInterval;
  if (has_work) timeout = std::chrono::milliseconds::zero();
  requests_.admit(inbox_.take(stop, timeout));
  note_step_progress();
}

void EngineCore::fail_requests_until(const std::stop_token& stop, const std::string& reason) {
  failed_(reason);
  do {
    requests_.end_all(FinishReason::Error, reason);
    admit_requests(stop, false);
  } while (!stop.stop_requested());
}

// The expert load comes first, so that a client who has the last reply finds its tokens counted.
void EngineCore::emit(StepOutput& output) {
  if (healthy_ && !stopping_ && scheduler_.idle()) expert_load_.refresh();
  sink_(output);
}

}  // namespace moesaic
