#pragma once

#include <functional>
#include <memory>

namespace moesaic {

// Threads for the work that must stay off the threads that do I/O or step the model.
class TaskPool {
 public:
  using Task = std::function<void()>;  // must not throw
  // Runs the tasks it is given one at a time, in order. May be called from any thread.
  using Strand = std::function<void(Task)>;

  // The values are niceness. On a core that it shares with the model, a thread gets a half, a quarter or a
  // tenth.
  enum class Priority { Normal = 0, Low = 5, Lowest = 10 };

  // There is no way back, and the threads that the caller starts later inherit the priority.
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
