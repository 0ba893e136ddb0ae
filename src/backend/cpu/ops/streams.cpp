#include <array>
#include <cmath>
#include <span>

#include "backend/cpu/ops/bound_op.h"

// These row kernels serve hyper-connections.
namespace moesaic::cpu {
namespace {

// Divides each row of the matrix by its sum plus `epsilon`, and then transposes it.
void normalize_and_transpose(float* matrix, std::size_t side, float epsilon) {
  for (float* row = matrix; row < matrix + side * side; row += side) {
    float sum = 0;
    for (const float value : std::span(row, side)) sum += value;
    const float factor = 1 / (sum + epsilon);
    for (float& value : std::span(row, side)) value *= factor;
  }
  for (std::size_t row = 1; row < side; ++row) {
    for (std::size_t column = 0; column < row; ++column)
      std::swap(matrix[row * side + column], matrix[column * side + row]);
  }
}

void sinkhorn(const KernelSet& kernels, const op::StreamGates& op, float* matrix) {
  const int n = op.streams;
  const std::span<float> all(matrix, std::size_t{1} * n * n);
  for (float* row = matrix; row < matrix + all.size(); row += n)
    kernels.exponentials(row, kernels.maximum(row, n), 1, n, row);
  for (int iteration = 0; iteration < op.iterations; ++iteration) {
    normalize_and_transpose(matrix, n, iteration == 0 ? 0 : op.epsilon);
    if (iteration == 0) std::ranges::for_each(all, [&](float& value) { value += op.epsilon; });
    normalize_and_transpose(matrix, n, op.epsilon);
  }
}

}  // namespace

RowKernel bind_row(Binder& binder, const op::MixStreams& op) {
  const int width = op.stream_width;
  return [accumulate = binder.kernels.accumulate, width, inputs = binder.plan[op.input].width / width,
          outputs = binder.plan[op.output].width / width, input = binder.row_view(op.input),
          weights = op.weights ? std::optional(binder.row_view(*op.weights)) : std::nullopt,
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    std::array<const std::byte*, op::StreamGates::kMaxStreams> terms;
    std::array<float, op::StreamGates::kMaxStreams> factors;
    for (int j = 0; j < outputs; ++j) {
      for (int i = 0; i < inputs; ++i) {
        terms[i] = input.row(row, worker) + sizeof(float) * i * width;
        factors[i] = weights ? weights->row<float>(row, worker)[i * outputs + j] : 1;
      }
      accumulate(terms.data(), FloatType::F32, factors.data(), inputs, true, width,
                 output.row<float>(row, worker) + std::ptrdiff_t{j} * width);
    }
  };
}

RowKernel bind_row(Binder& binder, const op::StreamGates& op) {
  return [&op, &kernels = binder.kernels, width = binder.plan[op.input].width,
          input = binder.row_view(op.input),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    const int n = op.streams;
    float* const gates = output.row<float>(row, worker);
    kernels.binary(BinaryKind::Multiply, input.row<float>(row, worker), op.scales.data(), 0, width, gates);
    kernels.binary(BinaryKind::Add, gates, op.biases.data(), 0, width, gates);
    kernels.unary(UnaryKind::Sigmoid, gates, 0, std::min(width, 2 * n), gates);
    for (float& gate : std::span(gates, n)) gate += op.epsilon;
    if (width == n) return;
    kernels.unary(UnaryKind::Scale, gates + n, 2, n, gates + n);
    sinkhorn(kernels, op, gates + n + n);
  };
}

}  // namespace moesaic::cpu
