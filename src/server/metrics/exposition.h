#pragma once

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// One reply of /metrics. Gives each series vLLM's prefix and common labels.
class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  explicit Exposition(std::string model_name) : model_name_(std::move(model_name)) {}

  // The data-parallel rank that labels the series which follow.
  void select_engine(int replica) { engine_ = std::to_string(replica); }

  void gauge(std::string_view name, std::string_view help, double value);
  void counter(std::string_view name, std::string_view help, std::int64_t value, Labels labels = {});
  void histogram(std::string_view name, std::string_view help, const prometheus::Histogram& values);
  // A gauge of 1 that carries settings as labels, and no model name.
  void info(std::string_view name, std::string_view help, Labels settings);

  std::string text() const;

 private:
  void add(std::string_view name, std::string_view help, prometheus::MetricType type,
           prometheus::ClientMetric series);

  std::string model_name_;
  std::string engine_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace moesaic
