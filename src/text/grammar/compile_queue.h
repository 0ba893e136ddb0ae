#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/memory/memory_budget.h"
#include "core/threads/task_pool.h"
#include "text/grammar/grammar.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {

// A CompileQueue compiles grammars on a few low-priority threads. Requests for the same grammar share one
// compile, and hold no thread while they wait. A compile stops once all its requests have gone. When every
// thread is busy, a compile that has run far longer than a waiting one is preempted, and starts again later.
class CompileQueue {
 public:
  using Compile = std::function<std::shared_ptr<const Grammar>(const GrammarSource&)>;

  // Both callbacks run on the queue's threads. They must be quick and must not throw.
  struct Waiter {
    // is_there() must not use the queue. Once it has returned false, the waiter is dropped.
    std::function<bool()> is_there;
    // done() receives the grammar, or else the exception that compiling threw.
    std::function<void(std::shared_ptr<const Grammar>, std::exception_ptr)> done;
  };

  // The destructor waits until every waiter has gone or has received its result.
  explicit CompileQueue(Compile compile, int threads = 4);

  // A new compile is charged to the calling thread's MemoryAccount.
  void add(GrammarSource source, Waiter waiter);

 private:
  struct Entry {
    std::shared_ptr<MemoryAccount> account;
    std::uint64_t arrival = 0;
    std::list<Waiter> waiters;
    std::chrono::nanoseconds spent{0};  // This is the CPU time of the longest attempt.
    bool running = false;
  };
  // An error message opens with the source's field, so the field is part of the key.
  using Entries = std::map<std::pair<std::string, GrammarSource>, Entry>;

  void work();
  void attempt(Entries::iterator entry);
  void check(Entry& entry, std::chrono::nanoseconds spent);
  // Returns the waiting entry that has used the least time. The caller must hold `mutex_`.
  Entries::iterator next();

  const Compile compile_;
  const int threads_;

  std::mutex mutex_;  // The mutex guards the next three members.
  Entries entries_;
  std::vector<const Entry*> running_;  // sorted by start time
  std::uint64_t arrivals_ = 0;

  TaskPool pool_;  // The pool is last, so that it stops before anything else is destroyed.
};

}  // namespace moesaic
