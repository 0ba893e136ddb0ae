#include "checkpoint/hub/pacer.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <sstream>

#include "core/error.h"
#include "core/text.h"

namespace moesaic::hub {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxAdvisedPauses = 10;
constexpr int kMaxGuessedPauses = 5;
constexpr std::chrono::seconds kMaxGuessedWait = 8s;
constexpr double kMaxAdvisedWait = 1e9;  // seconds, which the clock's nanoseconds can still hold

std::optional<double> read_seconds(std::string_view text) {
  const auto seconds = parse_whole<double>(text);
  return seconds && *seconds >= 0 ? seconds : std::nullopt;
}

// A date is measured on the hub's clock where it shows one, since this machine's may be wrong.
std::optional<double> read_retry_after(const RetryHeaders& headers) {
  if (const auto seconds = read_seconds(headers.retry_after)) return seconds;
  const std::time_t then = curl_getdate(headers.retry_after.c_str(), nullptr);
  if (then < 0) return std::nullopt;
  const std::time_t now = curl_getdate(headers.date.c_str(), nullptr);
  return std::difftime(then, now < 0 ? std::time(nullptr) : now);
}

// The header lists quotas between commas, also on replies that none of them refused.
std::optional<double> read_rate_limit(std::string header) {
  std::erase(header, ' ');
  std::optional<double> longest;
  std::istringstream quotas(header);
  for (std::string quota; std::getline(quotas, quota, ',');) {
    std::optional<double> reset;
    bool spent = true;
    std::istringstream parameters(quota);
    for (std::string parameter; std::getline(parameters, parameter, ';');) {
      if (parameter.starts_with("r=")) spent = parameter == "r=0";
      if (parameter.starts_with("t=")) reset = read_seconds(parameter.substr(2));
    }
    if (spent) longest = std::max(longest, reset);
  }
  return longest;
}

}  // namespace

std::optional<std::chrono::seconds> advised_wait(const RetryHeaders& headers) {
  const std::optional<double> seconds =
      std::max(read_retry_after(headers), read_rate_limit(headers.rate_limit));
  if (!seconds) return std::nullopt;
  return std::chrono::seconds(std::lround(std::ceil(std::clamp(*seconds, 1.0, kMaxAdvisedWait))));
}

std::optional<std::string> Pacer::pause(std::optional<std::chrono::seconds> advised,
                                        std::string_view refusal) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  // Requests that were sent together are refused together, which counts as one pause.
  const bool begins = now >= paused_until_;
  if (!begins && !advised) return std::nullopt;
  const std::chrono::seconds wait = advised.value_or(std::min(kMaxGuessedWait, 1s * (1 << pauses_)));
  const Clock::duration added = now + wait - std::max(now, paused_until_);
  if (added <= 0s) return std::nullopt;

  if (begins && pauses_ >= (advised ? kMaxAdvisedPauses : kMaxGuessedPauses)) {
    fail("{}, and its rate limit has outlasted {} waits; run the command again later", refusal, pauses_);
  }
  if (paused_for_ + added > patience_) {
    fail(
        "{}, and a wait of {} s for its rate limit would exceed the bound of {} s in all; run the command "
        "again later",
        refusal, wait.count(), patience_.count());
  }
  pauses_ += begins ? 1 : 0;
  paused_for_ += added;
  paused_until_ = now + wait;
  if (added < 1s) return std::nullopt;
  return fmt::format("{}; waiting {} s for its rate limit (at most {} s in all)", refusal, wait.count(),
                     patience_.count());
}

void Pacer::note_arrival() {
  const std::lock_guard lock(mutex_);
  pauses_ = 0;
  paused_for_ = {};
}

void Pacer::wait(std::chrono::milliseconds min_wait) {
  std::unique_lock lock(mutex_);
  const Clock::time_point earliest = Clock::now() + min_wait;
  const auto end = [&] { return std::max(earliest, paused_until_); };
  while (!stopped_ && Clock::now() < end()) woken_.wait_until(lock, end());
  if (stopped_) throw Stopped();
}

void Pacer::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  woken_.notify_all();
}

}  // namespace moesaic::hub
