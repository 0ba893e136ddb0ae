#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "engine/replica.h"

namespace moesaic {

// This class stands in for the dispatcher above one replica, to which sink() must lead. It must outlive the
// replica.
class ReplicaClient {
 public:
  using Listener = std::function<void(const RequestUpdate&)>;

  RequestHandle add_request(Request request, Listener listener) {
    const std::lock_guard lock(mutex_);
    const RequestId id = listeners_.size() + 1;
    listeners_[id] = std::move(listener);
    replica->add_request(id, std::move(request));
    return {.id = id};
  }

  SchedulerStats stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  OutputSink sink() {
    return [this](StepOutput& output) {
      const std::lock_guard lock(mutex_);
      stats_ = output.stats.value();
      if (output.reset && takes_reset(*output.reset)) output.reset.reset();
      max_updates = std::max(max_updates.load(), output.updates.size());
      std::erase_if(output.updates, [this](const RequestUpdate& update) {
        try {
          listeners_.at(update.id)(update);
          return true;
        } catch (const std::bad_alloc&) {
          return false;
        }
      });
    };
  }

  Replica* replica = nullptr;
  std::function<bool(ResetId)> takes_reset;
  std::atomic<std::size_t> max_updates{0};  // of one output

 private:
  mutable std::recursive_mutex mutex_;  // A listener may submit.
  std::map<RequestId, Listener> listeners_;
  SchedulerStats stats_;
};

}  // namespace moesaic
