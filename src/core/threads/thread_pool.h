#pragma once

#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

#include "core/threads/barrier.h"

namespace moesaic {

class ProgressFlag;

// The pool's threads run one job together. The caller is thread 0. An idle pool uses no processor time.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `job(thread)` on every thread and waits for all. The job must not throw.
  void run(const std::function<void(int thread)>& job);
  // A job calls this to wait until every thread has called it.
  void synchronize() { barrier_.arrive_and_wait(); }

  // Distributes the indices below `count` over the threads. The first exception stops the work and is thrown
  // again here.
  void for_each(std::size_t count, const std::function<void(std::size_t index, int thread)>& body);

 private:
  const int size_;
  Barrier barrier_;
  const std::function<void(int)>* job_ = nullptr;  // Null tells the workers to exit.
  ProgressFlag* progress_ = nullptr;               // This flag belongs to the job's caller.
  std::vector<std::jthread> workers_;
};

}  // namespace moesaic
