#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <new>

// All requests share one memory budget. Whatever is about to allocate in proportion to a client's input takes
// a lease on its request's account first.
namespace moesaic {

// The budget throws this to refuse memory. It is a bad_alloc so that it passes, as a failed allocation does,
// through the code that turns an Error into a message about the input.
class OverBudget : public std::bad_alloc {
 public:
  OverBudget(bool fits_alone, std::size_t max_bytes);

  const char* what() const noexcept override { return message_.data(); }
  // Returns whether the request would have had the memory on an idle server.
  bool fits_alone() const { return fits_alone_; }

 private:
  bool fits_alone_;
  std::array<char, 200> message_{};
};

class MemoryAccount;

// If the other accounts leave `free` of the `limit` bytes, an account may hold 3/4 * free * (free / limit).
// So one request can have three quarters of the budget, and n requests of any sizes leave about 4 / (3n + 13)
// of it for smaller ones. Copies share one budget, and any thread may use it.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::size_t bytes);

  std::shared_ptr<MemoryAccount> open_account() const;
  std::size_t used() const;

 private:
  friend class MemoryAccount;
  struct Totals;
  std::shared_ptr<Totals> totals_;
};

// Counts the bytes of a budget that one request holds.
class MemoryAccount {
 public:
  // Sets the calling thread's current account while the scope lives. The account may be null.
  class Scope {
   public:
    explicit Scope(const std::shared_ptr<MemoryAccount>& account);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const std::shared_ptr<MemoryAccount> account_;
    const std::shared_ptr<MemoryAccount>* const outer_;
  };

  explicit MemoryAccount(MemoryBudget budget) : budget_(std::move(budget)) {}

  // Returns the calling thread's account, or null outside any scope.
  static std::shared_ptr<MemoryAccount> current();

  // Throws OverBudget if the other accounts leave no room for this one to grow to about that size.
  void check_room(std::size_t bytes) const;

 private:
  friend class MemoryLease;
  void check(std::size_t held) const;
  void charge(std::size_t bytes, bool regardless);
  void refund(std::size_t bytes);

  const MemoryBudget budget_;
  std::size_t held_ = 0;  // guarded by the budget's mutex
};

// A lease charges bytes to an account until it is destroyed. Without an account, nothing is ever refused.
class MemoryLease {
 public:
  // These two charge the calling thread's account.
  MemoryLease() noexcept : account_(MemoryAccount::current()) {}
  explicit MemoryLease(std::size_t bytes) : MemoryLease() { add(bytes); }
  // The first `assured_bytes` are never refused, so that a flood cannot end a request that is under way.
  explicit MemoryLease(std::shared_ptr<MemoryAccount> account, std::size_t assured_bytes = 0)
      : account_(std::move(account)), assured_bytes_(assured_bytes) {}
  MemoryLease(MemoryLease&& other) noexcept;
  MemoryLease& operator=(MemoryLease&& other) noexcept;
  ~MemoryLease() { remove(bytes_); }

  std::size_t bytes() const { return bytes_; }

  // Several threads may call add(), add_regardless() and remove() at once. Only add() throws OverBudget.
  void add(std::size_t bytes) { take(bytes, bytes_ + bytes <= assured_bytes_); }
  // Charges memory that has been allocated already, and so never refuses.
  void add_regardless(std::size_t bytes) { take(bytes, true); }
  void remove(std::size_t bytes);

  void resize(std::size_t bytes) { bytes > bytes_ ? add(bytes - bytes_) : remove(bytes_ - bytes); }
  // Grows the lease to `bytes` plus a quarter if it holds less than `bytes`, so that small steps seldom reach
  // the budget's mutex.
  void cover(std::size_t bytes) {
    if (bytes > bytes_) resize(bytes + bytes / 4);
  }

 private:
  void take(std::size_t bytes, bool regardless);

  std::shared_ptr<MemoryAccount> account_;
  std::size_t assured_bytes_ = 0;
  std::atomic<std::size_t> bytes_{0};
};

}  // namespace moesaic
