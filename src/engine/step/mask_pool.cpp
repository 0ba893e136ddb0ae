#include "engine/step/mask_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/threads/task_pool.h"
#include "core/threads/work_checkpoint.h"

namespace moesaic {
namespace {

// A job is slow once it has used this much processor time, which is about what sampling a token takes. A slow
// job's turn is as long.
constexpr std::chrono::milliseconds kMaskSlice{2};
constexpr int kMinQuickThreads = 2;
constexpr int kMaxQuickThreads = 8;
// These limit the slow threads that wait for a turn. A job that was slow last time does not start beyond the
// first limit. Beyond the second, a job that turns out to be slow keeps its quick thread.
constexpr int kParkedThreads = 16;
constexpr int kMaxParkedThreads = 64;

}  // namespace

MaskPool::MaskPool(int cores, std::function<void()> built)
    : max_quick_threads_(std::clamp(cores, kMinQuickThreads, kMaxQuickThreads)),
      max_running_slow_(std::max(1, cores / 2)),
      built_(std::move(built)),
      time_slicer_(max_running_slow_, max_running_slow_ + kMaxParkedThreads) {}

MaskPool::~MaskPool() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return threads_.empty(); });
  lock.unlock();
  if (last_ended_.joinable()) last_ended_.join();
}

void MaskPool::post(std::shared_ptr<MaskJob> job) {
  Queue added;  // The node is allocated before anything changes.
  added.emplace(0, Waiting{std::move(job)});
  Queue::node_type entry = added.extract(added.begin());
  {
    const std::lock_guard lock(mutex_);
    const auto quick_threads = std::ssize(threads_) - slow_threads_;
    if (quick_threads < max_quick_threads_ && !start_thread() && quick_threads == 0) throw std::bad_alloc();
    const auto owner = owners_.try_emplace(entry.mapped().job->owner()).first;
    entry.key() = std::max(round_, owner->second.next_round);
    entry.mapped().owner = owner;
    owner->second.next_round = entry.key() + 1;
    ++owner->second.open_jobs;
    ++open_jobs_;
    queue_.insert(std::move(entry));
  }
  changed_.notify_one();
}

void MaskPool::work(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  for (bool slow = false; !slow;) {
    Queue::iterator next;
    changed_.wait(lock, [&] { return (next = next_job()) != queue_.end() || closing_; });
    if (next == queue_.end()) break;
    round_ = std::max(round_, next->first);
    auto [job, owner] = std::move(next->second);
    queue_.erase(next);

    lock.unlock();
    slow = run(*job, owner->second);
    job.reset();
    built_();
    progress_.raise();
    lock.lock();

    if (slow) {
      --owner->second.slow_jobs;
      --slow_threads_;
    }
    close_job(owner);
  }
  // A thread cannot join itself, so each joins the one that ended before it.
  std::thread earlier = std::exchange(last_ended_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  changed_.notify_all();
  if (earlier.joinable()) earlier.join();
}

bool MaskPool::run(MaskJob& job, Owner& owner) {
  bool slow = false;
  std::chrono::nanoseconds turn_end = job.slow ? std::chrono::milliseconds(0) : kMaskSlice;
  const auto check = [&](std::chrono::nanoseconds spent) {
    progress_.raise();
    if (job.abandoned) throw WorkStopped();
    if (spent < turn_end) return;
    job.slow = true;
    turn_end = spent + kMaskSlice;
    if (slow) return time_slicer_.yield(spent);
    slow = become_slow(owner);
    if (slow) time_slicer_.acquire(spent);
  };
  const WorkCheckpoint checkpoint(std::ref(check));  // A reference needs no allocation.
  job.run();
  job.slow = checkpoint.spent() >= kMaskSlice;
  if (slow) time_slicer_.release();
  return slow;
}

// A thread cannot raise its priority again, and a new thread inherits it, so the replacement starts first.
bool MaskPool::become_slow(Owner& owner) {
  {
    const std::lock_guard lock(mutex_);
    if (slow_threads_ == max_running_slow_ + kMaxParkedThreads || !start_thread()) return false;
    ++slow_threads_;
    ++owner.slow_jobs;
  }
  TaskPool::lower_this_thread(TaskPool::Priority::Low);
  return true;
}

bool MaskPool::start_thread() {
  try {
    Threads added(1);
    added.front() = std::thread(&MaskPool::work, this, added.begin());
    threads_.splice(threads_.end(), added);
    return true;
  } catch (const std::system_error&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// An owner's jobs wait while it has as many slow jobs as can run at once.
MaskPool::Queue::iterator MaskPool::next_job() {
  return std::ranges::find_if(queue_, [&](const auto& entry) {
    const auto& [job, owner] = entry.second;
    return job->abandoned || (owner->second.slow_jobs < max_running_slow_ &&
                              (!job->slow || slow_threads_ < max_running_slow_ + kParkedThreads));
  });
}

void MaskPool::close_job(Owners::iterator owner) {
  if (--owner->second.open_jobs == 0) owners_.erase(owner);
  --open_jobs_;
}

}  // namespace moesaic
