#pragma once

#include <array>

namespace moesaic {

// A StepCostModel learns what drafts add to the time of a decode step, from the steps that are taken anyway.
//
// It takes a step's time to grow as rows^e, with an exponent e of its own for each doubling of the rows. The
// exponent is near 0 where the rows share all the weights that are read, and near 1 where each row needs
// other experts, or where arithmetic is the limit. A Kalman filter fits the exponents to the ratios between
// the times of successive steps, in which the contexts' lengths and the host's speed at that moment cancel.
//
// What is not measured for long becomes uncertain again, so that no estimate can keep drafts off for good.
class StepCostModel {
 public:
  // The true cost more likely than not lies in this range.
  struct Range {
    double low, high;
  };

  StepCostModel();

  // Takes the time of a step in which each of the rows gave logits, or 0 if that time is not known.
  void record_step(int sequences, int rows, double seconds);
  // Takes the time that the draft layer took after that step, for this many drafts in its longest sequence.
  // Without drafts, the layer only updates its cache.
  void record_layer(int drafts, double seconds);

  // The results are multiples of the time of a step with one row for each sequence.
  Range step_cost(int sequences, int rows) const;
  double layer_upkeep() const { return layer_upkeep_; }
  double layer_draft_cost() const { return layer_draft_cost_; }

 private:
  static constexpr int kOctaves = 9;  // The last reaches from 256 rows to any number.
  using Vector = std::array<double, kOctaves>;
  using Matrix = std::array<Vector, kOctaves>;

  static Vector octaves_between(int from_rows, int to_rows);
  Vector covariance_with(const Vector& octaves) const;
  void forget();
  void observe(const Vector& octaves, double log_ratio);

  Matrix prior_covariance_{};
  Vector exponents_{};
  Matrix covariance_{};
  double noise_variance_;  // of the logarithm of a ratio

  // These describe the last step that was recorded.
  int sequences_ = 0;
  int rows_ = 0;
  double seconds_ = 0;

  double layer_upkeep_ = 0;
  double layer_draft_cost_;
};

}  // namespace moesaic
