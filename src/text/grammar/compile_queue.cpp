#include "text/grammar/compile_queue.h"

#include <algorithm>
#include <tuple>

#include "core/threads/work_checkpoint.h"

namespace moesaic {
namespace {

// All times here are CPU time. A compile is preempted once it has run for kFirstAttempt plus kAttemptGrowth
// times as long as the waiting compile has. The work that is lost is thus a fraction of the work that
// follows.
constexpr std::chrono::milliseconds kFirstAttempt{25};
constexpr int kAttemptGrowth = 4;
constexpr std::chrono::milliseconds kCompileCheckInterval{5};

}  // namespace

CompileQueue::CompileQueue(Compile compile, int threads)
    : compile_(std::move(compile)), threads_(threads), pool_(threads, TaskPool::Priority::Low) {
  running_.reserve(threads);
}

void CompileQueue::add(GrammarSource source, Waiter waiter) {
  Entries::key_type key{source.field, {}};
  key.second = std::move(source);
  std::list<Waiter> added;
  added.push_back(std::move(waiter));
  const std::lock_guard lock(mutex_);
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    pool_.post([this] { work(); });
    entry = entries_.emplace(std::move(key), Entry{MemoryAccount::current(), ++arrivals_}).first;
  }
  entry->second.waiters.splice(entry->second.waiters.end(), added);
}

void CompileQueue::work() {
  std::unique_lock lock(mutex_);
  for (auto entry = next(); entry != entries_.end(); entry = next()) {
    entry->second.running = true;
    running_.push_back(&entry->second);
    lock.unlock();
    attempt(entry);
    lock.lock();
  }
}

void CompileQueue::attempt(Entries::iterator entry) {
  std::shared_ptr<const Grammar> grammar;
  std::exception_ptr fault;
  bool stopped = false;
  try {
    check(entry->second, {});
    const MemoryAccount::Scope scope(entry->second.account);
    const WorkCheckpoint checkpoint([&, due = std::chrono::nanoseconds(0)](auto spent) mutable {
      if (spent < due) return;
      due = spent + kCompileCheckInterval;
      check(entry->second, spent);
    });
    grammar = compile_(entry->first.second);
  } catch (const WorkStopped&) {
    stopped = true;
  } catch (const std::exception&) {
    fault = std::current_exception();
  }

  std::unique_lock lock(mutex_);
  std::erase(running_, &entry->second);
  entry->second.running = false;
  if (stopped && !entry->second.waiters.empty()) return;
  std::list<Waiter> waiters = std::move(entry->second.waiters);
  entries_.erase(entry);
  lock.unlock();
  for (; !waiters.empty(); waiters.pop_front()) waiters.front().done(grammar, fault);
}

// Only the compile that started last is preempted, which loses the least work and lets the others finish.
void CompileQueue::check(Entry& entry, std::chrono::nanoseconds spent) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, each] : entries_)
    each.waiters.remove_if([](const Waiter& one) { return !one.is_there(); });
  std::erase_if(entries_,
                [](const auto& each) { return !each.second.running && each.second.waiters.empty(); });
  if (entry.waiters.empty()) throw WorkStopped();

  entry.spent = std::max(entry.spent, spent);
  if (std::ssize(running_) < threads_ || running_.back() != &entry) return;
  const auto waiting = next();
  if (waiting != entries_.end() && spent > kFirstAttempt + kAttemptGrowth * waiting->second.spent)
    throw WorkStopped();
}

CompileQueue::Entries::iterator CompileQueue::next() {
  const auto first = std::ranges::min_element(entries_, {}, [](const auto& entry) {
    return std::tie(entry.second.running, entry.second.spent, entry.second.arrival);
  });
  return first == entries_.end() || first->second.running ? entries_.end() : first;
}

}  // namespace moesaic
