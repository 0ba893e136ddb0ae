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

// Compiles grammars on a few threads of a low priority. Requests for the same grammar share one compile, and
// hold no thread while they wait. A compile stops once all of them have gone. When every thread is taken, a
// compile that has run far longer than a waiting one gives way to it, and starts again later.
class CompileQueue {
 public:
  using Compile = std::function<std::shared_ptr<const Grammar>(const GrammarSource&)>;

  // These are called on the queue's threads, and must be quick and must not throw.
  struct Waiter {
    // It must not use the queue. Once it has returned false, the waiter is dropped.
    std::function<bool()> is_there;
    // It is given the grammar, or else what compiling threw.
    std::function<void(std::shared_ptr<const Grammar>, std::exception_ptr)> done;
  };

  // Destroying it waits until every waiter has gone or has been told.
  explicit CompileQueue(Compile compile, int threads = 4);

  // A new compile is charged to the calling thread's MemoryAccount.
  void add(GrammarSource source, Waiter waiter);

 private:
  struct Entry {
    std::shared_ptr<MemoryAccount> account;
    std::uint64_t arrival = 0;
    std::list<Waiter> waiters;
    std::chrono::nanoseconds spent{0};  // by its longest attempt
    bool running = false;
  };
  // A fault's message opens with the source's field, so that is a part of the key.
  using Entries = std::map<std::pair<std::string, GrammarSource>, Entry>;

  void work();
  void attempt(Entries::iterator entry);
  void check(Entry& entry, std::chrono::nanoseconds spent);
  // The waiting entry that has run least. Call it with `mutex_` held.
  Entries::iterator next();

  const Compile compile_;
  const int threads_;

  std::mutex mutex_;  // guards these three
  Entries entries_;
  std::vector<const Entry*> running_;  // in the order in which they started
  std::uint64_t arrivals_ = 0;

  TaskPool pool_;  // last, so that it stops before anything else is destroyed
};

}  // namespace moesaic
