#include "engine/task_pool.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>

namespace moesaic {

namespace asio = boost::asio;

struct TaskPool::Threads : asio::thread_pool {
  using thread_pool::thread_pool;
};

TaskPool::TaskPool(int threads) : threads_(std::make_unique<Threads>(static_cast<std::size_t>(threads))) {}

TaskPool::~TaskPool() { threads_->join(); }

void TaskPool::post(Task task) { asio::post(threads_->get_executor(), std::move(task)); }

TaskPool::Strand TaskPool::make_strand() {
  using Executor = asio::thread_pool::executor_type;
  struct Tracked {
    asio::executor_work_guard<Executor> work;  // first, so that the pool outlives `strand`
    asio::strand<Executor> strand;

    void operator()(Task task) const { asio::post(strand, std::move(task)); }
  };
  return Tracked{asio::make_work_guard(threads_->get_executor()),
                 asio::make_strand(threads_->get_executor())};
}

}  // namespace moesaic
