#include "server/metrics/stats_log.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "core/log.h"

namespace moesaic {
namespace {

struct Snapshot {
  std::chrono::steady_clock::time_point time;
  Metrics::TokenTotals tokens;
  SchedulerStats load;
};

double percent(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

void report(int replica, const Snapshot& before, const Snapshot& now) {
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  const auto prompt = static_cast<double>(now.tokens.prompt - before.tokens.prompt);
  const auto generated = static_cast<double>(now.tokens.generated - before.tokens.generated);
  const SchedulerStats& load = now.load;
  if (prompt + generated == 0 && load.running + load.waiting == 0) return;

  std::string line = fmt::format(
      "Engine {:03}: Avg prompt throughput: {:.1f} tokens/s, Avg generation throughput: {:.1f} tokens/s, "
      "Running: {} reqs, Waiting: {} reqs, GPU KV cache usage: {:.1f}%, Prefix cache hit rate: {:.1f}%",
      replica, prompt / seconds, generated / seconds, load.running, load.waiting, 100 * load.cache_usage(),
      percent(load.prefix_hits, load.prefix_queries));
  if (const std::int64_t drafted = load.draft_tokens - before.load.draft_tokens; drafted > 0) {
    line += fmt::format(", Avg Draft acceptance rate: {:.1f}%",
                        percent(load.accepted_tokens - before.load.accepted_tokens, drafted));
  }
  log::write(log::Level::Info, line);
}

}  // namespace

StatsLog::StatsLog(const Metrics& metrics, const EngineClient& engine, std::chrono::milliseconds interval) {
  const auto snapshot = [&metrics, &engine] {
    std::map<int, Snapshot> all;
    for (const int replica : engine.replicas())
      all[replica] = {std::chrono::steady_clock::now(), metrics.token_totals(replica), engine.stats(replica)};
    return all;
  };
  thread_ = std::jthread([snapshot, interval, before = snapshot()](const std::stop_token& stop) mutable {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any alarm;
    while (!alarm.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      for (const auto& [replica, now] : snapshot()) report(replica, std::exchange(before[replica], now), now);
    }
  });
}

}  // namespace moesaic
