#include "server/metrics/exposition.h"

#include <fmt/core.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace moesaic {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;

// Dashboards match a bucket's bound as text, so it is spelt as Python's client spells it: 1.0, 0.1, 1e+06.
void respell_bound(std::string& line) {
  constexpr std::string_view kLabel = "le=\"";
  if (!std::string_view(line).substr(0, line.find('{')).ends_with("_bucket")) return;
  const std::size_t start = line.rfind(kLabel) + kLabel.size();
  const std::size_t length = line.rfind('"') - start;
  const double bound = std::stod(line.substr(start, length));
  if (std::isinf(bound)) return;
  const bool plain_integer = bound == std::trunc(bound) && bound < 1e6;
  line.replace(start, length, plain_integer ? fmt::format("{:.1f}", bound) : fmt::format("{:g}", bound));
}

}  // namespace

void Exposition::gauge(std::string_view name, std::string_view help, double value) {
  add(name, help, MetricType::Gauge, {.label = {{"model_name", model_name_}}, .gauge = {value}});
}

void Exposition::counter(std::string_view name, std::string_view help, std::int64_t value, Labels labels) {
  labels.push_back({"model_name", model_name_});
  add(name, help, MetricType::Counter, {.label = std::move(labels), .counter = {static_cast<double>(value)}});
}

void Exposition::histogram(std::string_view name, std::string_view help,
                           const prometheus::Histogram& values) {
  ClientMetric series = values.Collect();
  series.label.push_back({"model_name", model_name_});
  add(name, help, MetricType::Histogram, std::move(series));
}

void Exposition::info(std::string_view name, std::string_view help, Labels settings) {
  add(name, help, MetricType::Gauge, {.label = std::move(settings), .gauge = {1}});
}

void Exposition::add(std::string_view name, std::string_view help, MetricType type, ClientMetric series) {
  std::string full_name = fmt::format("vllm:{}", name);
  auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
  if (family == families_.end()) {
    family =
        families_.insert(family, {.name = std::move(full_name), .help = std::string(help), .type = type});
  }
  series.label.push_back({"engine", engine_});
  std::sort(series.label.begin(), series.label.end());
  family->metric.push_back(std::move(series));
}

std::string Exposition::text() const {
  std::istringstream lines(prometheus::TextSerializer().Serialize(families_));
  std::string page;
  for (std::string line; std::getline(lines, line);) {
    respell_bound(line);
    page.append(line).push_back('\n');
  }
  return page;
}

}  // namespace moesaic
