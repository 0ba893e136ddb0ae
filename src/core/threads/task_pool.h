#pragma once

#include <functional>
#include <memory>

namespace moesaic {

// A TaskPool runs the work that must stay off the threads that do I/O or step the model.
class TaskPool {
 public:
  using Task = std::function<void()>;  // A task must not throw.
  // An Asio strand runs its tasks one at a time, in order. It may be called from any thread.
  using Strand = std::function<void(Task)>;

  // The values are niceness. On a core that it shares with the model, a thread gets a half, a quarter or a
  // tenth.
  enum class Priority { Normal = 0, Low = 5, Lowest = 10 };

  // The priority cannot be raised again, and the threads that the caller starts later inherit it.
  static void lower_this_thread(Priority priority);

  explicit TaskPool(int threads, Priority priority = Priority::Normal);
  // Waits until every task has run and every strand has been destroyed.
  ~TaskPool();

  void post(Task task);
  Strand make_strand();

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace moesaic
