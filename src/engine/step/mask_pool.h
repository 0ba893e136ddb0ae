#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "core/threads/step_progress.h"
#include "engine/step/time_slicer.h"
#include "sched/mask_job.h"

namespace moesaic {

// A MaskPool holds the threads that build grammars' masks while the model runs. Requests take turns, however
// many choices each has. A job starts on one of a few threads of the model's own priority. If it turns out to
// be slow, its thread starts a replacement, lowers its own priority, takes turns with the other slow threads,
// and ends with the job. So a slow mask holds up neither a quick one nor the model.
class MaskPool {
 public:
  // `built` is called after each job, on its thread. No thread starts before the first job.
  MaskPool(int cores, std::function<void()> built);
  // Waits for the jobs, so abandon them first.
  ~MaskPool();

  // This is the scheduler's MaskBuilder.
  void post(std::shared_ptr<MaskJob> job);
  // Returns, for a watchdog, whether there is no job, or one has made progress since the last call.
  bool is_live() { return progress_.lower() || open_jobs_ == 0; }

 private:
  struct Owner {
    std::uint64_t next_round = 0;
    int open_jobs = 0;
    int slow_jobs = 0;  // how many of the open jobs are running as slow ones
  };
  using Owners = std::map<MaskJob::Owner, Owner>;
  struct Waiting {
    std::shared_ptr<MaskJob> job;
    Owners::iterator owner;
  };
  using Queue = std::multimap<std::uint64_t, Waiting>;  // by round, in which each owner has one job
  using Threads = std::list<std::thread>;

  void work(Threads::iterator self);
  // Returns whether the thread has become a slow one.
  bool run(MaskJob& job, Owner& owner);
  bool become_slow(Owner& owner);
  // Call these three with `mutex_` held.
  bool start_thread();
  Queue::iterator next_job();
  void close_job(Owners::iterator owner);

  const int max_quick_threads_;
  const int max_running_slow_;
  const std::function<void()> built_;
  TimeSlicer time_slicer_;
  ProgressFlag progress_;
  std::atomic<int> open_jobs_{0};

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  Owners owners_;
  Queue queue_;
  std::uint64_t round_ = 0;
  Threads threads_;
  int slow_threads_ = 0;  // how many of `threads_` have become slow
  std::thread last_ended_;
  bool closing_ = false;
};

}  // namespace moesaic
