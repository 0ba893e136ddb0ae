#include "core/threads/thread_pool.h"

#include <atomic>
#include <exception>
#include <future>
#include <system_error>

#include "core/error.h"
#include "core/machine.h"
#include "core/threads/step_progress.h"

namespace moesaic {

ThreadPool::ThreadPool(int threads)
    : size_(threads), barrier_(threads, threads <= this_machine().hardware_threads) {
  // Workers stay away from the barrier until all exist, or a failure to start one would leave the others
  // waiting.
  std::promise<bool> complete;
  const std::shared_future<bool> all_started = complete.get_future();
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread, all_started] {
        if (!all_started.get()) return;
        for (synchronize(); job_ != nullptr; synchronize()) {
          ProgressFlag::of_this_thread = progress_;
          (*job_)(thread);
          synchronize();
        }
      });
    }
  } catch (const std::system_error& fault) {
    complete.set_value(false);
    fail("cannot start {} threads: {}", threads, fault.what());
  }
  complete.set_value(true);
}

ThreadPool::~ThreadPool() {
  job_ = nullptr;
  synchronize();
}

void ThreadPool::run(const std::function<void(int)>& job) {
  job_ = &job;
  progress_ = ProgressFlag::of_this_thread;
  synchronize();
  job(0);
  synchronize();
  note_step_progress();
}

void ThreadPool::for_each(std::size_t count, const std::function<void(std::size_t, int)>& body) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  run([&](int thread) {
    try {
      for (std::size_t index = next++; index < count && !failed; index = next++) {
        body(index, thread);
        note_step_progress();
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace moesaic
