#include "core/threads/task_pool.h"

#include <unistd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <thread>
#include <vector>

namespace moesaic {

namespace asio = boost::asio;

struct TaskPool::Threads {
  using Executor = asio::io_context::executor_type;

  void run(Priority priority) {
    lower_this_thread(priority);
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::bad_alloc&) {
        continue;  // Tasks do not throw, but a strand allocates as it schedules itself again.
      }
    }
  }

  asio::io_context context;
  std::vector<std::jthread> threads;
  asio::executor_work_guard<Executor> work{context.get_executor()};  // It must end before the threads join.
};

void TaskPool::lower_this_thread(Priority priority) {
  std::ignore = nice(static_cast<int>(priority));  // On Linux this acts on the calling thread.
}

TaskPool::TaskPool(int threads, Priority priority) : threads_(std::make_unique<Threads>()) {
  for (int count = 0; count < threads; ++count)
    threads_->threads.emplace_back(&Threads::run, threads_.get(), priority);
}

TaskPool::~TaskPool() {
  threads_->work.reset();
  threads_->threads.clear();
}

void TaskPool::post(Task task) { asio::post(threads_->context, std::move(task)); }

TaskPool::Strand TaskPool::make_strand() {
  struct Tracked {
    // The guard comes first, so that the pool outlives `strand`.
    asio::executor_work_guard<Threads::Executor> work;
    asio::strand<Threads::Executor> strand;

    void operator()(Task task) const { asio::post(strand, std::move(task)); }
  };
  return Tracked{asio::make_work_guard(threads_->context), asio::make_strand(threads_->context)};
}

}  // namespace moesaic
