#include "core/memory/memory_budget.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

namespace moesaic {
namespace {

constexpr double kMaxFraction = 0.75;

thread_local const std::shared_ptr<MemoryAccount>* current_account = nullptr;

}  // namespace

OverBudget::OverBudget(bool fits_alone, std::size_t max_bytes) : fits_alone_(fits_alone) {
  // fmt::format_to_n does not link when clang 19 builds against the fmt 9 that g++ compiled.
  if (fits_alone) {
    std::snprintf(message_.data(), message_.size(),
                  "other requests hold the server's memory; try again later");
  } else {
    std::snprintf(message_.data(), message_.size(),
                  "the request needs more than the %zu MiB of memory that --request-memory-bytes allows one "
                  "request; send less, ask for less, or stream the reply",
                  max_bytes >> 20);
  }
}

struct MemoryBudget::Totals {
  const std::size_t limit;
  std::mutex mutex;
  std::size_t used = 0;
};

MemoryBudget::MemoryBudget(std::size_t bytes) : totals_(std::make_shared<Totals>(bytes)) {}

std::shared_ptr<MemoryAccount> MemoryBudget::open_account() const {
  return std::make_shared<MemoryAccount>(*this);
}

std::size_t MemoryBudget::used() const {
  const std::lock_guard lock(totals_->mutex);
  return totals_->used;
}

MemoryAccount::Scope::Scope(const std::shared_ptr<MemoryAccount>& account)
    : account_(account), outer_(std::exchange(current_account, &account_)) {}

MemoryAccount::Scope::~Scope() { current_account = outer_; }

std::shared_ptr<MemoryAccount> MemoryAccount::current() {
  return current_account != nullptr ? *current_account : nullptr;
}

// The size is a guess, so it must not refuse a request for good.
void MemoryAccount::check_room(std::size_t bytes) const {
  const std::lock_guard lock(budget_.totals_->mutex);
  check(std::min(bytes, budget_.totals_->limit / 8 * 5));
}

void MemoryAccount::check(std::size_t held) const {
  const MemoryBudget::Totals& totals = *budget_.totals_;
  const auto limit = static_cast<double>(totals.limit);
  const double free = std::max(0.0, limit - static_cast<double>(totals.used - held_));
  const auto max_alone = static_cast<std::size_t>(kMaxFraction * limit);
  if (static_cast<double>(held) > kMaxFraction * free * (free / limit))
    throw OverBudget(held <= max_alone, max_alone);
}

void MemoryAccount::charge(std::size_t bytes, bool regardless) {
  const std::lock_guard lock(budget_.totals_->mutex);
  if (!regardless) check(held_ + bytes);
  held_ += bytes;
  budget_.totals_->used += bytes;
}

void MemoryAccount::refund(std::size_t bytes) {
  const std::lock_guard lock(budget_.totals_->mutex);
  held_ -= bytes;
  budget_.totals_->used -= bytes;
}

MemoryLease::MemoryLease(MemoryLease&& other) noexcept
    : account_(std::move(other.account_)),
      assured_bytes_(other.assured_bytes_),
      bytes_(other.bytes_.exchange(0)) {}

MemoryLease& MemoryLease::operator=(MemoryLease&& other) noexcept {
  remove(bytes_);
  account_ = std::move(other.account_);
  assured_bytes_ = other.assured_bytes_;
  bytes_ = other.bytes_.exchange(0);
  return *this;
}

void MemoryLease::take(std::size_t bytes, bool regardless) {
  if (account_ && bytes > 0) account_->charge(bytes, regardless);
  bytes_ += bytes;
}

void MemoryLease::remove(std::size_t bytes) {
  if (account_ && bytes > 0) account_->refund(bytes);
  bytes_ -= bytes;
}

}  // namespace moesaic
