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
  // Every token of a prefill is scored, and so goes through the last layer and the head.
  bool score_prompts = false;
  bool roofline = true;  // only a CPU has one
  // Each loads a copy, unfused or eager, and gives it every step. Gains this small are lost in the drift
  // between runs.
  bool fusion_gain = false;
  bool replay_gain = false;
};

struct BenchmarkCase {
  std::string name;
  double tokens_per_second = 0;  // the best of the repeats
  double weight_bytes_per_second = 0;
  std::optional<double> roofline_tokens_per_second;
  std::optional<double> fusion_gain;  // the median over all steps of unfused time / fused time - 1
  std::optional<double> replay_gain;  // likewise, of eager and replayed steps
  // How routing spread, over the layers that saw every token. All zero for a dense model.
  int expert_count = 0;
  double experts_per_layer_step = 0;
  double busiest_expert_share = 0;  // of a layer's token-expert pairs, in the layer where it is highest
};

// A step at batch 1 that verifies drafts and makes the next ones, over a step without drafts. The two take
// turns. Drafts are hardly ever right, since the tokens are random.
struct DraftStepCost {
  int drafts = 0;
  double time_ratio = 0;   // the median
  double bytes_ratio = 0;  // of the weights and cache that the steps must read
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
  std::optional<DraftStepCost> draft_step;  // with --speculative-config, which the cases do not use
};

// Times whole steps, scheduling and greedy sampling included, on random tokens.
BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options);

}  // namespace moesaic
