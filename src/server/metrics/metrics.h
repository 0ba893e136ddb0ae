#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "generate/stat_logger.h"
#include "generate/text_model.h"

namespace moesaic {

class Exposition;

// Keeps the series of /metrics, under vLLM's names, for each replica that the engine feeds. Any thread may
// use it.
class Metrics final : public StatLogger {
 public:
  // `model` must outlive this object.
  Metrics(const TextModel& model, const std::string& model_name);
  ~Metrics() override;

  void count_step_tokens(int replica, std::int64_t step, std::size_t tokens) override;
  void count_output(const ChoiceProgress& choice, std::size_t tokens, ChoiceProgress::Time time) override;
  void count_finish(const ChoiceProgress& choice, FinishReason reason) override;
  void count_samples(int replica, int samples, std::size_t max_generated_tokens) override;

  struct TokenTotals {
    std::int64_t prompt = 0;
    std::int64_t generated = 0;
  };
  TokenTotals token_totals(int replica) const;

  // Returns all series in Prometheus's text format.
  std::string text();

 private:
  struct Series;

  void add_replica(Exposition& exposition, int replica);

  const TextModel& model_;
  const std::string model_name_;
  std::map<int, std::unique_ptr<Series>> series_;  // by replica
};

}  // namespace moesaic
