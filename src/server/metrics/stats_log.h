#pragma once

#include <chrono>
#include <thread>

#include "cluster/engine_client.h"
#include "server/metrics/metrics.h"

namespace moesaic {

// Logs throughput and load at each interval in which a replica had work, in the words of vLLM's line.
class StatsLog {
 public:
  // `metrics` and `engine` must outlive this object.
  StatsLog(const Metrics& metrics, const EngineClient& engine, std::chrono::milliseconds interval);

 private:
  std::jthread thread_;
};

}  // namespace moesaic
