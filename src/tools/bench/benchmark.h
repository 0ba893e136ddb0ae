#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "program/profile.h"

namespace moesaic {

struct DecodeCase {
  int batch = 1;
  std::optional<int> context;  // in place of `decode_context`
};

struct BenchmarkOptions {
  int repeats = 3;  // at most: a case that has taken some seconds is not repeated
  std::vector<int> prefill{512, 4096};
  std::vector<DecodeCase> decode{{1}, {16}, {64}, {1, 4096}};
  int decode_context = 128;
  int decode_steps = 32;
  // With this, every token of a prefill is scored, and so goes through the last layer and the lm_head.
  bool score_prompts = false;
  bool profile = false;
  bool roofline = true;  // only a CPU has one
  // Each of these three loads a baseline copy of the model (unfused, eager, or on one rank) and runs every
  // step on it too, since gains this small are lost in the drift between separate runs.
  bool fusion_gain = false;
  bool replay_gain = false;
  bool ranks_gain = false;
};

// A CaseProfile says where a case's time went.
struct CaseProfile {
  struct Part {
    std::string name;
    double share = 0;
    std::optional<double> share_of_roofline;  // for matmuls, attention and recurrent ops
  };

  struct Stage {
    std::string name;
    double share = 0;
    int min_width = 0, max_width = 0;  // as in StageProfile
    bool streams_weights = false;
  };

  // This is a projection to kProjectedCores, and no measurement. It assumes that each core is as fast as
  // here, memory included, and that a barrier takes kProjectedBarrierSeconds.
  struct Projection {
    double tokens_per_second = 0;
    double bytes_per_second = 0;  // what memory would have to deliver
    double serial_share = 0;      // with the time between replays
    double barrier_share = 0;
  };
  static constexpr double kProjectedBarrierSeconds = 3e-6;

  std::vector<Part> parts;    // the largest first
  std::vector<Stage> stages;  // in order of their first run
  double serial_share = 0;    // of the time, in stages that only one thread can work on
  double barriers_per_step = 0;
  double barriers_per_layer = 0;         // in a step; the lm_head's are averaged over the layers
  std::optional<Projection> projection;  // unset if there are several ranks, of which only one is profiled
};

struct BenchmarkCase {
  std::string name;
  double tokens_per_second = 0;  // the best of the repeats
  double weight_bytes_per_second = 0;
  double cache_bytes_per_second = 0;  // of the KV cache and of recurrent state
  std::optional<double> roofline_tokens_per_second;
  // This one goes by the peaks that were measured last before the case, since a shared host's speed varies.
  std::optional<double> recent_roofline_tokens_per_second;
  std::optional<double> fusion_gain;  // the median over all steps of unfused time / fused time - 1
  std::optional<double> replay_gain;  // the same median, of eager time / replayed time - 1
  std::optional<double> ranks_gain;   // the same median, of one rank's time / all ranks' time - 1
  // These three show how routing spread, over the layers that saw every token. They are 0 for a dense model.
  int expert_count = 0;
  double experts_per_layer_step = 0;
  double busiest_expert_share = 0;  // of a layer's token-expert pairs, in the layer where it is highest
  std::optional<CaseProfile> profile;
};

// These are the ratios of a step at batch 1 that verifies drafts and makes the next ones, to a step without
// drafts. The two kinds of step alternate. Drafts are hardly ever right, since the tokens are random.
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
  // These three concern only the CPU back end.
  bool pinned = false;
  std::optional<WeightStreaming> weight_streaming;
  std::optional<double> huge_page_share;  // of the process's memory, once the model is loaded
  std::optional<Peaks> peaks;
  std::vector<BenchmarkCase> cases;
  std::optional<DraftStepCost> draft_step;  // with --speculative-config, which the cases do not use
};

// Times whole steps, scheduling and greedy sampling included, on random tokens. Calls `loaded` once it has
// opened all that it needs in the folder.
BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options, const std::function<void()>& loaded = {});

}  // namespace moesaic
