#include "cluster/control/shared_state.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace moesaic::comm {

SharedState::SharedState() : wake_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!wake_) fail("cannot make an eventfd: {}", std::generic_category().message(errno));
}

void SharedState::wake() const { eventfd_write(wake_.get(), 1); }

template <typename Condition>
std::unique_lock<std::mutex> SharedState::await_news(Condition condition) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ending_ || condition(); });
  if (!condition()) throw Error(ending_->reason);
  return lock;
}

void SharedState::post(Frame frame) {
  const std::lock_guard lock(mutex_);
  if (ending_) return;
  for (const std::string& field : frame.fields) posted_bytes_ += field.size();
  posted_.push_back(std::move(frame));
  if (posted_.size() == 1) wake();
}

std::size_t SharedState::backlog_bytes() const {
  const std::lock_guard lock(mutex_);
  return posted_bytes_ + unsent_bytes_;
}

Roster SharedState::await_roster() {
  const auto lock = await_news([&] { return roster_.has_value(); });
  return *roster_;
}

void SharedState::publish(const std::string& key, const std::string& value) {
  post({FrameKind::Entry, {key, value}});
}

std::string SharedState::await(const std::string& key) {
  const auto lock = await_news([&] { return entries_.contains(key); });
  return entries_.at(key);
}

void SharedState::throw_if_ended() {
  const std::lock_guard lock(mutex_);
  if (ending_) throw Error(ending_->reason);
}

std::string SharedState::diagnose(const std::string& symptom) {
  suspect(symptom);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ending_.has_value(); });
  return ending_->reason;
}

void SharedState::await_farewell() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return farewell_said_; });
}

void SharedState::end(Ending ending) {
  const std::lock_guard lock(mutex_);
  if (ending_) return;
  ending_ = std::move(ending);
  changed_.notify_all();
  wake();
}

void SharedState::suspect(const std::string& symptom) {
  const std::lock_guard lock(mutex_);
  if (!symptom_) symptom_ = symptom;
}

std::vector<Frame> SharedState::take_posted() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(wake_.get(), &count);
  unsent_bytes_ += std::exchange(posted_bytes_, 0);
  return std::exchange(posted_, {});
}

void SharedState::set_unsent_bytes(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  unsent_bytes_ = bytes;
}

std::optional<Ending> SharedState::ending() const {
  const std::lock_guard lock(mutex_);
  return ending_;
}

std::optional<std::string> SharedState::symptom() const {
  const std::lock_guard lock(mutex_);
  return symptom_;
}

bool SharedState::has_entry(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  return entries_.contains(key);
}

void SharedState::add_entry(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  entries_[key] = value;
  changed_.notify_all();
}

void SharedState::set_roster(Roster roster) {
  const std::lock_guard lock(mutex_);
  roster_ = std::move(roster);
  changed_.notify_all();
}

void SharedState::set_farewell_said() {
  const std::lock_guard lock(mutex_);
  farewell_said_ = true;
  changed_.notify_all();
}

}  // namespace moesaic::comm
