#include "server/metrics/exposition.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>

namespace moesaic {
namespace {

// Dashboards match a bucket's bound as text, so it is spelt as Python's client spells it: 1.0, 0.1, 1e+06.
std::string bound_text(double bound) {
  if (std::isinf(bound)) return "+Inf";
  const bool plain_integer = bound == std::trunc(bound) && bound < 1e6;
  return plain_integer ? fmt::format("{:.1f}", bound) : fmt::format("{:g}", bound);
}

void append_sample(std::string& text, std::string_view name, std::string_view suffix, std::string_view labels,
                   double value) {
  fmt::format_to(std::back_inserter(text), "vllm:{}{}{{{}}} {}\n", name, suffix, labels,
                 std::isnan(value) ? "NaN" : fmt::format("{:.16g}", value));
}

}  // namespace

void Exposition::gauge(std::string_view name, std::string_view help, double value, Labels labels) {
  labels.emplace_back("model_name", model_name_);
  append_sample(family_text(name, "gauge", help), name, "", label_text(std::move(labels)), value);
}

void Exposition::counter(std::string_view name, std::string_view help, std::int64_t value, Labels labels) {
  labels.emplace_back("model_name", model_name_);
  append_sample(family_text(name, "counter", help), name, "", label_text(std::move(labels)),
                static_cast<double>(value));
}

void Exposition::histogram(std::string_view name, std::string_view help,
                           const prometheus::Histogram& values) {
  const auto [count, sum, buckets] = values.Collect().histogram;
  const std::string labels = label_text({{"model_name", model_name_}});
  std::string& text = family_text(name, "histogram", help);
  append_sample(text, name, "_count", labels, static_cast<double>(count));
  append_sample(text, name, "_sum", labels, sum);
  for (const auto& bucket : buckets) {
    append_sample(text, name, "_bucket", fmt::format("{},le=\"{}\"", labels, bound_text(bucket.upper_bound)),
                  static_cast<double>(bucket.cumulative_count));
  }
}

void Exposition::info(std::string_view name, std::string_view help, Labels settings) {
  append_sample(family_text(name, "gauge", help), name, "", label_text(std::move(settings)), 1);
}

std::string Exposition::text() const {
  std::string whole;
  for (const Family& family : families_) whole += family.text;
  return whole;
}

std::string& Exposition::family_text(std::string_view name, std::string_view type, std::string_view help) {
  const auto known = std::ranges::find(families_, name, &Family::name);
  if (known != families_.end()) return known->text;
  families_.push_back(
      {std::string(name), fmt::format("# HELP vllm:{0} {1}\n# TYPE vllm:{0} {2}\n", name, help, type)});
  return families_.back().text;
}

std::string Exposition::label_text(Labels labels) const {
  labels.emplace_back("engine", engine_);
  std::ranges::sort(labels);
  std::string text;
  for (const auto& [name, value] : labels) {
    text += fmt::format("{}{}=\"", text.empty() ? "" : ",", name);
    for (const char character : value) {
      if (character == '\\' || character == '"' || character == '\n') text += '\\';
      text += character == '\n' ? 'n' : character;
    }
    text += '"';
  }
  return text;
}

}  // namespace moesaic
