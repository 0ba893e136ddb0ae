#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/replica_client.h"
#include "engine/step/engine_core.h"

namespace moesaic {

// This model always samples token 0. A test sets the functions before it submits anything.
struct FakeModel final : ModelExecutor {
  void launch(const Batch& /*batch*/) override { on_launch(); }
  void launch_ahead(const Batch& batch, const std::function<void()>& finish_last_step) override {
    if (launch_waits) finish_last_step();
    launch(batch);
  }
  bool in_flight() const override { return is_in_flight(); }
  void launch_lm_head(const Batch& batch) override { outputs = batch.outputs.size(); }
  std::span<SampledToken> wait() override { return std::span(results).first(outputs); }
  bool has_waiting_peers() const override { return false; }
  void run_dummy_batch() override {}
  StepSize peer_batches() const override { return {}; }
  ExpertCounts expert_load() override { return read_expert_load(); }

  bool launch_waits = false;
  std::function<void()> on_launch = [] {};
  std::function<bool()> is_in_flight = [] { return false; };
  std::function<ExpertCounts()> read_expert_load = [] { return ExpertCounts(); };
  std::vector<SampledToken> results{8};
  std::size_t outputs = 0;
};

// A FakeEngine is an EngineCore over a FakeModel. It takes requests as an EngineClient does.
struct FakeEngine : ReplicaClient {
  explicit FakeEngine(int max_sequences, Drafter* drafter = nullptr, bool async_scheduling = false)
      : core(0,
             {.max_sequences = max_sequences,
              .max_step_tokens = 8,
              .kv_blocks = 8,
              .vocabulary_size = 32,
              .max_drafts = drafter != nullptr ? 1 : 0,
              .async_scheduling = async_scheduling},
             model, drafter, sink(), [](const std::string& /*reason*/) {}) {
    replica = &core;
  }

  FakeModel model;
  EngineCore core;
};

}  // namespace moesaic
