#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace moesaic::hub {

// A download waits out rate limits for this long in all, unless something arrives in between. Hugging Face
// counts requests in windows of 5 minutes.
inline constexpr std::chrono::seconds kRateLimitPatience = std::chrono::minutes(15);

// In these headers a busy hub says when to come back. Any of them may be empty.
struct RetryHeaders {
  std::string retry_after;  // seconds, or an HTTP date
  std::string rate_limit;   // such as `"api";r=0;t=55`: no request remains for 55 seconds
  std::string date;         // the hub's own clock
};

// Returns the longer of the waits that the headers ask for, if they ask for any.
std::optional<std::chrono::seconds> advised_wait(const RetryHeaders& headers);

// A waiting thread throws this once the pacer is stopped.
struct Stopped {};

// All connections to one hub share a pacer, so that a rate limit pauses them all and a failure stops them
// all.
class Pacer {
 public:
  explicit Pacer(std::chrono::seconds patience = kRateLimitPatience) : patience_(patience) {}

  // Holds back every request for the advised time, or without advice for longer each time. Returns a line for
  // the log, unless a pause already covers that time. Throws an Error if the waits would exceed their limits.
  // Both texts open with `refusal`.
  std::optional<std::string> pause(std::optional<std::chrono::seconds> advised, std::string_view refusal);
  // Something has arrived, so the limits on waiting start again.
  void note_arrival();

  // Waits for the end of the pause, and for at least `min_wait`.
  void wait(std::chrono::milliseconds min_wait = {});
  void stop();
  bool stopped() const { return stopped_; }

 private:
  using Clock = std::chrono::steady_clock;

  const std::chrono::seconds patience_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<bool> stopped_ = false;
  Clock::time_point paused_until_;
  // These two count since the last arrival.
  int pauses_ = 0;
  Clock::duration paused_for_{};
};

}  // namespace moesaic::hub
