#include "engine/step/request_tracker.h"

#include <algorithm>
#include <new>
#include <utility>

#include "core/threads/step_progress.h"

namespace moesaic {

RequestTracker::RequestTracker(int replica, Scheduler& scheduler, int max_sequences, OutputSink sink)
    : scheduler_(scheduler), sink_(std::move(sink)), output_{.replica = replica} {
  output_.updates.reserve(max_sequences);
}

void RequestTracker::report_running() {
  if (scheduler_.running() != reported_running_) flush();
}

void RequestTracker::send(std::span<RequestUpdate> updates) {
  for (RequestUpdate& update : updates) append(std::move(update));
  flush();
}

void RequestTracker::admit(Inbox::Contents inbox) {
  if (inbox.reset) {
    scheduler_.reset_prefix_cache();
    output_.reset = std::max(output_.reset, inbox.reset);
  }
  while (!inbox.arrivals.empty()) {
    auto& [id, request] = *open_.insert(inbox.arrivals.extract(inbox.arrivals.begin())).position;
    try {
      scheduler_.add(id, *std::exchange(request, std::nullopt));
    } catch (const std::bad_alloc&) {
      dropped_.insert(open_.extract(id));
    }
    note_step_progress();
  }
  for (const RequestId id : inbox.aborts) {
    if (open_.contains(id)) end(id, FinishReason::Abort);
  }
  flush_if_needed();
}

void RequestTracker::end_dropped() {
  for (Inbox::Requests due = std::exchange(dropped_, {}); !due.empty();) {
    const RequestId id = open_.insert(due.extract(due.begin())).position->first;
    end(id, FinishReason::OutOfMemory, kOutOfMemoryMessage);
  }
  flush_if_needed();
}

void RequestTracker::end_all(FinishReason reason, std::string_view error) {
  while (!open_.empty()) end(open_.begin()->first, reason, error);
  flush_if_needed();
  end_dropped();
}

void RequestTracker::end(RequestId id, FinishReason reason, std::string_view error) {
  RequestUpdate last = scheduler_.remove(id).value_or(RequestUpdate{.id = id});
  try {
    last.error = error;
    last.finish = reason;
  } catch (const std::bad_alloc&) {
    last.error = kOutOfMemoryMessage;
    last.finish = FinishReason::OutOfMemory;
  }
  append(std::move(last));
}

void RequestTracker::append(RequestUpdate update) {
  if (output_.updates.size() == output_.updates.capacity()) flush();
  if (update.finish) finishing_.insert(open_.extract(update.id));
  output_.updates.push_back(std::move(update));
}

void RequestTracker::flush_if_needed() {
  if (!output_.updates.empty() || output_.reset) flush();
}

void RequestTracker::flush() {
  output_.stats = scheduler_.stats();
  reported_running_ = scheduler_.running();
  sink_(output_);
  for (const RequestUpdate& lost : output_.updates)
    dropped_.insert((finishing_.contains(lost.id) ? finishing_ : open_).extract(lost.id));
  output_.updates.clear();
  finishing_.clear();
  note_step_progress();
}

}  // namespace moesaic
