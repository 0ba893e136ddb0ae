#pragma once

#include <prometheus/histogram.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace moesaic {

// One reply of /metrics, in Prometheus's text format, with vLLM's prefix and common labels on each series.
// prometheus-cpp's serializer is not used, since it cannot spell a bucket's bound as vLLM does.
class Exposition {
 public:
  using Labels = std::vector<std::pair<std::string, std::string>>;

  explicit Exposition(std::string model_name) : model_name_(std::move(model_name)) {}

  // Sets the data-parallel rank that labels the series which follow.
  void select_engine(int replica) { engine_ = std::to_string(replica); }

  void gauge(std::string_view name, std::string_view help, double value, Labels labels = {});
  void counter(std::string_view name, std::string_view help, std::int64_t value, Labels labels = {});
  void histogram(std::string_view name, std::string_view help, const prometheus::Histogram& values);
  // Adds a gauge of 1 that carries settings as labels, and no model name.
  void info(std::string_view name, std::string_view help, Labels settings);

  std::string text() const;

 private:
  // All the series of one name must stand together, under one HELP and TYPE.
  struct Family {
    std::string name;
    std::string text;
  };

  std::string& family_text(std::string_view name, std::string_view type, std::string_view help);
  std::string label_text(Labels labels) const;

  std::string model_name_;
  std::string engine_;
  std::vector<Family> families_;
};

}  // namespace moesaic
