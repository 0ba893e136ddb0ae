#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/peaks.h"
#include "engine/options.h"

namespace moesaic {

struct BenchmarkOptions {
  int repeats = 3;
  std::vector<int> prefill{512};
  std::vector<int> decode_batches{1, 16};
  int decode_context = 128;
  int decode_steps = 32;
  bool roofline = true;
  // Loads an unfused copy too, and gives it every step. A gain this small is lost in the drift between runs.
  bool fusion_gain = false;
};

struct BenchmarkCase {
  std::string name;
  double tokens_per_second = 0;  // the best of the repeats
  double weight_bytes_per_second = 0;
  std::optional<double> roofline_tokens_per_second;
  std::optional<double> fusion_gain;  // the median over all steps of unfused time / fused time - 1
  // How routing spread, over the layers that saw every token. All zero for a dense model.
  int expert_count = 0;
  double experts_per_layer_step = 0;
  double busiest_expert_share = 0;  // of a layer's token-expert pairs, in the layer where it is highest
};

struct BenchmarkReport {
  std::string processor;
  std::string isa;
  int threads = 0;
  std::string cache_type;
  std::size_t weight_bytes = 0;
  std::size_t kv_cache_bytes = 0;
  std::optional<cpu::Peaks> peaks;
  std::vector<BenchmarkCase> cases;
};

// Times whole steps, scheduling and greedy sampling included, on random tokens.
BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options);

}  // namespace moesaic
