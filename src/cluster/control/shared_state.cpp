#include "cluster/control/shared_state.h"

#include <utility>

#include "core/error.h"

namespace moesaic::control {

template <typename Condition>
std::unique_lock<std::mutex> SharedState::await_unless_ended(Condition condition) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ending_ || condition(); });
  if (!condition()) throw Error(ending_->reason);
  return lock;
}

Roster SharedState::await_roster() {
  const auto lock = await_unless_ended([&] { return roster_.has_value(); });
  return *roster_;
}

std::string SharedState::await_entry(const std::string& key) {
  const auto lock = await_unless_ended([&] { return entries_.contains(key); });
  return entries_.at(key);
}

std::string SharedState::await_end() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ending_.has_value(); });
  return ending_->reason;
}

void SharedState::await_links_closed() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return links_closed_; });
}

bool SharedState::has_entry(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  return entries_.contains(key);
}

std::optional<std::string> SharedState::symptom() const {
  const std::lock_guard lock(mutex_);
  return symptom_;
}

std::optional<Ending> SharedState::ending() const {
  const std::lock_guard lock(mutex_);
  return ending_;
}

void SharedState::throw_if_ended() const {
  const std::lock_guard lock(mutex_);
  if (ending_) throw Error(ending_->reason);
}

void SharedState::set_roster(Roster roster) {
  const std::lock_guard lock(mutex_);
  roster_ = std::move(roster);
  changed_.notify_all();
}

void SharedState::add_entry(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_[entry.key] = entry.value;
  changed_.notify_all();
}

void SharedState::suspect(const std::string& symptom) {
  const std::lock_guard lock(mutex_);
  if (!symptom_) symptom_ = symptom;
}

bool SharedState::end(Ending ending) {
  const std::lock_guard lock(mutex_);
  if (ending_) return false;
  ending_ = std::move(ending);
  changed_.notify_all();
  return true;
}

void SharedState::set_links_closed() {
  const std::lock_guard lock(mutex_);
  links_closed_ = true;
  changed_.notify_all();
}

}  // namespace moesaic::control
