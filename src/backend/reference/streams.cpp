#include "backend/reference/streams.h"

#include <algorithm>
#include <cmath>

namespace moesaic::reference {
namespace {

// Divides each line of a square matrix by its sum plus `epsilon`. A line's elements are `step` apart, and the
// lines `line_step`.
void normalize_lines(std::span<double> matrix, std::size_t side, std::size_t line_step, std::size_t step,
                     double epsilon) {
  for (std::size_t line = 0; line < side; ++line) {
    double sum = epsilon;
    for (std::size_t i = 0; i < side; ++i) sum += matrix[line * line_step + i * step];
    for (std::size_t i = 0; i < side; ++i) matrix[line * line_step + i * step] /= sum;
  }
}

}  // namespace

std::vector<float> stream_gates(const op::StreamGates& op, std::span<const float> input) {
  const std::size_t n = op.streams;
  std::vector<double> gates(input.size());
  for (std::size_t i = 0; i < gates.size(); ++i) {
    gates[i] = double{input[i]} * op.scales[i] + op.biases[i];
    const double sigmoid = 1 / (1 + std::exp(-gates[i]));
    if (i < 2 * n) gates[i] = i < n ? sigmoid + op.epsilon : 2 * sigmoid;
  }
  if (gates.size() > n) {
    const std::span<double> matrix = std::span(gates).last(n * n);
    for (std::size_t row = 0; row < n; ++row) {
      const double largest = std::ranges::max(matrix.subspan(row * n, n));
      for (double& value : matrix.subspan(row * n, n)) value = std::exp(value - largest);
    }
    normalize_lines(matrix, n, n, 1, 0);
    for (double& value : matrix) value += op.epsilon;
    for (int iteration = 0; iteration < op.iterations; ++iteration) {
      if (iteration > 0) normalize_lines(matrix, n, n, 1, op.epsilon);
      normalize_lines(matrix, n, 1, n, op.epsilon);
    }
  }
  return {gates.begin(), gates.end()};
}

}  // namespace moesaic::reference
