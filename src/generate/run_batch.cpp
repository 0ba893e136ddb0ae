#include "generate/run_batch.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "generate/generator.h"
#include "generate/request_memory.h"

namespace moesaic {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{50};
// No request starts while the open ones reach either limit. The first is many times what a step takes, so
// that the schedulers always have choices waiting. The second bounds the memory of long prompts and token
// lists.
constexpr std::size_t kBatchWindowChoices = 4096;
constexpr std::size_t kBatchWindowBytes = 512 << 20;

// Carries the sinks' events to the thread that runs the batch.
class BatchInbox {
 public:
  struct Step {
    std::size_t index = 0;
    std::size_t choice = 0;
    std::vector<ChoiceOutput> outputs;  // A step without outputs says that the request has closed.
  };

  void add(Step step) {
    change([&] { steps_.push_back(std::move(step)); });
  }
  void fail(const RequestError& error) {
    change([&] { failure_ = error; });
  }
  void abort() {
    change([&] { aborted_ = true; });
  }

  // Throws a failure once the steps before it have been taken.
  std::vector<Step> take(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (timeout.count() > 0)
      changed_.wait_for(lock, timeout, [this] { return !steps_.empty() || failure_ || aborted_; });
    // A plain copy would share its message with another thread, through a count that ThreadSanitizer cannot
    // see.
    if (steps_.empty() && failure_) throw RequestError(failure_->kind(), failure_->what(), failure_->field());
    if (aborted_) throw std::bad_alloc();
    return std::exchange(steps_, {});
  }

 private:
  // Nothing that follows a failure is kept.
  template <typename Change>
  void change(Change apply) {
    const std::lock_guard lock(mutex_);
    if (failure_) return;
    apply();
    changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Step> steps_;
  std::optional<RequestError> failure_;
  bool aborted_ = false;
};

class BatchSink final : public EventSink {
 public:
  BatchSink(std::shared_ptr<BatchInbox> inbox, std::size_t index) : inbox_(std::move(inbox)), index_(index) {}

  void write(std::size_t choice, std::vector<ChoiceOutput> outputs) override {
    inbox_->add({index_, choice, std::move(outputs)});
  }
  void close() override { inbox_->add({.index = index_}); }
  void fail(const RequestError& error) override { inbox_->fail(error); }
  void abort() noexcept override { inbox_->abort(); }

 private:
  const std::shared_ptr<BatchInbox> inbox_;
  const std::size_t index_;
};

// Holds the requests that have started and not closed, and cancels them when it is destroyed.
class OpenRequests {
 public:
  ~OpenRequests() {
    for (const auto& [index, request] : requests_) request.generation->cancel();
  }

  bool empty() const { return requests_.empty(); }
  bool has_room() const { return choices_ < kBatchWindowChoices && bytes_ < kBatchWindowBytes; }

  void start(std::size_t index, const PreparedRequest& request,
             const std::shared_ptr<Generation>& generation) {
    const Open& added =
        requests_[index] = {generation, request.choice_count(), request_memory::of_choices(request)};
    choices_ += added.choices;
    bytes_ += added.bytes;
    generation->start();
  }

  void close(std::size_t index) {
    const auto closed = requests_.extract(index);
    choices_ -= closed.mapped().choices;
    bytes_ -= closed.mapped().bytes;
  }

 private:
  struct Open {
    std::shared_ptr<Generation> generation;
    std::size_t choices = 0;
    std::size_t bytes = 0;
  };

  std::map<std::size_t, Open> requests_;
  std::size_t choices_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

void run_batch(Generator& generator, const RequestBatch& batch) {
  const auto inbox = std::make_shared<BatchInbox>();
  OpenRequests open;
  std::chrono::steady_clock::time_point watch_due;
  for (std::size_t next = 0; next < batch.size || !open.empty();) {
    const bool starts_one = next < batch.size && open.has_room();
    if (starts_one) {
      const std::shared_ptr<const PreparedRequest> request = batch.request(next);
      open.start(next, *request, generator.admit(request, std::make_shared<BatchSink>(inbox, next)));
      ++next;
    }
    for (const BatchInbox::Step& step :
         inbox->take(starts_one ? std::chrono::milliseconds(0) : kWatchInterval)) {
      for (const ChoiceOutput& output : step.outputs) {
        if (!batch.on_output(step.index, step.choice, output)) return;
      }
      if (!step.outputs.empty()) continue;
      open.close(step.index);
      if (batch.on_finished) batch.on_finished(step.index);
    }
    if (batch.watch && std::chrono::steady_clock::now() >= watch_due) {
      if (!batch.watch()) return;
      watch_due = std::chrono::steady_clock::now() + kWatchInterval;
    }
  }
}

void run_request(Generator& generator, const std::shared_ptr<const PreparedRequest>& request,
                 const std::function<bool(const ChoiceOutput&)>& on_output, std::function<bool()> watch) {
  run_batch(generator, {.request = [&](std::size_t) { return request; },
                        .on_output = [&](std::size_t, std::size_t,
                                         const ChoiceOutput& output) { return on_output(output); },
                        .watch = std::move(watch)});
}

}  // namespace moesaic
