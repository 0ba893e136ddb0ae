#include "sched/speculation/step_cost_model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace moesaic {
namespace {

constexpr double kPriorExponent = 0.65;
constexpr double kPriorDeviation = 0.3;
constexpr double kNeighbourCorrelation = 0.8;
// Each step keeps these shares of the distances from the priors. The exponents go back slowest, since that
// biases them.
constexpr double kExponentRetention = 0.9999;
constexpr double kCovarianceRetention = 0.999;
constexpr double kLayerCostRetention = 0.9995;

constexpr double kInitialNoise = 0.1;
constexpr double kMinNoise = 0.02;
constexpr double kNoiseRate = 0.03;
// A step may be held up for any time, so an error counts as at most this many standard deviations.
constexpr double kMaxDeviations = 2.5;
// A wider range tries drafts more often where they lose, and a narrower one is slower to find where they win.
constexpr double kRangeDeviations = 0.75;

constexpr double kPriorLayerDraftCost = 0.05;
constexpr double kLayerRate = 0.1;

// Moves an average toward a sample, which counts as at most a few times the average.
void follow(double& average, double sample) {
  average += kLayerRate * (std::clamp(sample, 0.0, 2 * average + kPriorLayerDraftCost) - average);
}

template <typename Values>
double dot_product(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace

StepCostModel::StepCostModel()
    : noise_variance_(kInitialNoise * kInitialNoise), layer_draft_cost_(kPriorLayerDraftCost) {
  for (int i = 0; i < kOctaves; ++i) {
    for (int j = 0; j < kOctaves; ++j) {
      prior_covariance_[i][j] =
          kPriorDeviation * kPriorDeviation * std::pow(kNeighbourCorrelation, std::abs(i - j));
    }
  }
  covariance_ = prior_covariance_;
  exponents_.fill(kPriorExponent);
}

// Splits ln(to_rows / from_rows) into the parts that lie in each octave.
StepCostModel::Vector StepCostModel::octaves_between(int from_rows, int to_rows) {
  const double from = std::log2(from_rows);
  const double to = std::log2(to_rows);
  Vector parts{};
  for (int octave = 0; octave < kOctaves; ++octave) {
    const double bottom = octave;
    const double top = octave + 1 < kOctaves ? bottom + 1 : HUGE_VAL;
    parts[octave] = (std::clamp(to, bottom, top) - std::clamp(from, bottom, top)) * std::numbers::ln2;
  }
  return parts;
}

StepCostModel::Vector StepCostModel::covariance_with(const Vector& octaves) const {
  Vector product{};
  for (int i = 0; i < kOctaves; ++i) product[i] = dot_product(covariance_[i], octaves);
  return product;
}

void StepCostModel::forget() {
  for (int i = 0; i < kOctaves; ++i) {
    exponents_[i] = std::lerp(kPriorExponent, exponents_[i], kExponentRetention);
    for (int j = 0; j < kOctaves; ++j)
      covariance_[i][j] = std::lerp(prior_covariance_[i][j], covariance_[i][j], kCovarianceRetention);
  }
  layer_draft_cost_ =
      std::lerp(std::min(kPriorLayerDraftCost, layer_draft_cost_), layer_draft_cost_, kLayerCostRetention);
}

void StepCostModel::observe(const Vector& octaves, double log_ratio) {
  const Vector spread = covariance_with(octaves);
  const double variance = dot_product(spread, octaves) + noise_variance_;
  const double limit = kMaxDeviations * std::sqrt(variance);
  const double error = std::clamp(log_ratio - dot_product(exponents_, octaves), -limit, limit);
  for (int i = 0; i < kOctaves; ++i) {
    exponents_[i] += spread[i] * error / variance;
    for (int j = 0; j < kOctaves; ++j) covariance_[i][j] -= spread[i] * spread[j] / variance;
  }
  noise_variance_ *= std::lerp(1.0, error * error / variance, kNoiseRate);
  noise_variance_ = std::max(noise_variance_, kMinNoise * kMinNoise);
}

void StepCostModel::record_step(int sequences, int rows, double seconds) {
  forget();
  if (!(seconds > 0)) {
    sequences_ = 0;
    return;
  }
  if (sequences == sequences_) observe(octaves_between(rows_, rows), std::log(seconds / seconds_));
  sequences_ = sequences;
  rows_ = rows;
  seconds_ = seconds;
}

void StepCostModel::record_layer(int drafts, double seconds) {
  if (sequences_ == 0) return;
  const double cost =
      seconds / seconds_ * std::exp(dot_product(exponents_, octaves_between(sequences_, rows_)));
  if (drafts == 0) return follow(layer_upkeep_, cost);
  follow(layer_draft_cost_, (cost - layer_upkeep_) / drafts);
}

StepCostModel::Range StepCostModel::step_cost(int sequences, int rows) const {
  const Vector octaves = octaves_between(sequences, rows);
  const double estimate = dot_product(exponents_, octaves);
  const double reach =
      kRangeDeviations * std::sqrt(std::max(dot_product(covariance_with(octaves), octaves), 0.0));
  return {std::exp(std::max(estimate - reach, 0.0)), std::exp(std::max(estimate + reach, 0.0))};
}

}  // namespace moesaic
