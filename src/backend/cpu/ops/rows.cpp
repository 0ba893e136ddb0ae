#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "core/error.h"

namespace moesaic::cpu {
namespace {

RowKernel bind_row(Binder& binder, const op::Embed& op) {
  const StripMatrix& table = binder.weights.add_table(op.table);
  binder.need_thread_scratch(table.info().row_bytes());
  return [&table, &kernels = binder.kernels,
          type = float_type_of(table.info().format.encoding).value_or(FloatType::F32),
          tokens = binder.view(op.tokens), output = binder.view(op.output)](int row, const Worker& worker) {
    table.copy_row(*tokens.row<std::int32_t>(row), worker.scratch);
    const float one = 1;
    kernels.accumulate(&worker.scratch, type, &one, 1, true, table.info().columns, output.row<float>(row));
  };
}

RowKernel bind_row(Binder& binder, const op::GatherRows& op) {
  return [bytes = binder.plan[op.input].row_bytes(), indices = binder.view(op.indices),
          input = binder.view(op.input), output = binder.view(op.output)](int row, const Worker&) {
    std::memcpy(output.row(row), input.row(*indices.row<std::int32_t>(row)), bytes);
  };
}

RowKernel bind_row(Binder& binder, const op::Unary& op) {
  return [kernel = binder.kernels.unary, kind = op.kind, parameter = op.parameter,
          width = binder.plan[op.input].width, input = binder.row_view(op.input),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    kernel(kind, input.row<float>(row, worker), parameter, width, output.row<float>(row, worker));
  };
}

RowKernel bind_row(Binder& binder, const op::Binary& op) {
  const int width = binder.plan[op.output].width;
  const bool broadcasts = binder.plan[op.right].width < width;
  if (broadcasts) binder.need_thread_scratch(width * sizeof(float));
  return [kernel = binder.kernels.binary, kind = op.kind, parameter = op.parameter, width, broadcasts,
          left = binder.row_view(op.left), right = binder.row_view(op.right),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    float* const operand =
        broadcasts ? reinterpret_cast<float*>(worker.scratch) : right.row<float>(row, worker);
    if (broadcasts) std::fill_n(operand, width, *right.row<float>(row, worker));
    kernel(kind, left.row<float>(row, worker), operand, parameter, width, output.row<float>(row, worker));
  };
}

RowKernel bind_row(Binder& binder, const op::Slice& op) {
  return [skipped = op.first * size_of(binder.float_type(op.input)),
          bytes = binder.plan[op.output].row_bytes(), input = binder.row_view(op.input),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    std::memcpy(output.row(row, worker), input.row(row, worker) + skipped, bytes);
  };
}

RowKernel bind_row(Binder& binder, const op::Concat& op) {
  return [left_bytes = binder.plan[op.left].row_bytes(), right_bytes = binder.plan[op.right].row_bytes(),
          left = binder.row_view(op.left), right = binder.row_view(op.right),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    std::memcpy(output.row(row, worker), left.row(row, worker), left_bytes);
    std::memcpy(output.row(row, worker) + left_bytes, right.row(row, worker), right_bytes);
  };
}

RowKernel bind_row(Binder& binder, const op::RmsNorm& op) {
  return
      [&op, &kernels = binder.kernels, width = binder.plan[op.input].width, input = binder.row_view(op.input),
       output = binder.row_view(op.output)](int row, const Worker& worker) {
        const int length = op.length;
        for (int start = 0; start < width; start += length) {
          const float* x = input.row<float>(row, worker) + start;
          float* const normed = output.row<float>(row, worker) + start;
          if (op.subtracts_mean) {
            const auto mean = static_cast<float>(std::accumulate(x, x + length, 0.0) / length);
            std::transform(x, x + length, normed, [mean](float value) { return value - mean; });
            x = normed;
          }
          const std::size_t at = start % op.weight.size();
          kernels.rms_norm(x, &op.weight[at], op.epsilon, length, normed);
          if (!op.bias.empty()) kernels.binary(BinaryKind::Add, normed, &op.bias[at], 0, length, normed);
        }
      };
}

// Returns a function from a row to its setting: the only one, or that of the row's expert.
template <typename Setting>
auto setting_by_row(Binder& binder, const std::vector<Setting>& settings,
                    const std::optional<BufferId>& offsets) {
  std::span<const std::int32_t> ends;
  if (offsets) ends = {binder.view(*offsets).row<std::int32_t>(0) + 1, settings.size()};
  return [&settings, ends](int row) -> const Setting& {
    return settings[std::ranges::upper_bound(ends, row) - ends.begin()];
  };
}

RowKernel bind_row(Binder& binder, const op::Permute& op) {
  return [order = setting_by_row(binder, op.orders, op.offsets), input = binder.row_view(op.input),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    std::ranges::transform(order(row), output.row<float>(row, worker),
                           [x = input.row<float>(row, worker)](std::int32_t column) { return x[column]; });
  };
}

RowKernel bind_row(Binder& binder, const op::Quantize& op) {
  return [kernel = binder.kernels.quantize, format = setting_by_row(binder, op.formats, op.offsets),
          width = binder.plan[op.input].width, input = binder.row_view(op.input),
          output = binder.row_view(op.output)](int row, const Worker& worker) {
    kernel(format(row), input.row<float>(row, worker), width, output.row(row, worker));
  };
}

RowKernel bind_row(Binder& binder, const op::RopeAngles& op) {
  return
      [&op, positions = binder.view(op.positions), output = binder.view(op.output)](int row, const Worker&) {
        const auto position = static_cast<float>(*positions.row<std::int32_t>(row) + op.offset);
        const std::size_t half = op.frequencies.size();
        for (std::size_t j = 0; j < half; ++j) {
          const float angle = position * op.frequencies[j];
          output.row<float>(row)[j] = std::cos(angle) * op.factor;
          output.row<float>(row)[half + j] = std::sin(angle) * op.factor;
        }
      };
}

void rope_interleaved(const float* x, const float* angles, int n, float* output) {
  const std::size_t half = n / 2;
  for (std::size_t j = 0; j < half; ++j) {
    const float a = x[2 * j];
    const float b = x[2 * j + 1];
    output[2 * j] = a * angles[j] - b * angles[half + j];
    output[2 * j + 1] = a * angles[half + j] + b * angles[j];
  }
}

RowKernel bind_row(Binder& binder, const op::Rope& op) {
  return
      [kernel = op.channels.interleaved ? rope_interleaved : binder.kernels.rope, first = op.channels.first,
       width = binder.plan[op.input].width, head_dim = op.head_dim, rotary_dim = binder.plan[op.angles].width,
       input = binder.row_view(op.input), angles = binder.row_view(op.angles),
       output = binder.row_view(op.output)](int row, const Worker& worker) {
        for (int start = 0; start < width; start += head_dim) {
          const float* const from = input.row<float>(row, worker) + start;
          float* const to = output.row<float>(row, worker) + start;
          kernel(from + first, angles.row<float>(row, worker), rotary_dim, to + first);
          if (to == from) continue;
          std::copy_n(from, first, to);
          std::copy(from + first + rotary_dim, from + head_dim, to + first + rotary_dim);
        }
      };
}

template <typename Description>
RowKernel bind_if_row_wise(Binder& binder, const Description& op) {
  if constexpr (requires { bind_row(binder, op); }) {
    return bind_row(binder, op);
  } else {
    fail("the CPU back end cannot run this op row by row");
  }
}

template <typename... Kinds>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace

RowKernel bind_row_op(Binder& binder, const Op& op) {
  return std::visit([&](const auto& description) { return bind_if_row_wise(binder, description); }, op);
}

bool uses_row_views(const Op& op) {
  return is_one_of<op::Unary, op::Binary, op::Slice, op::Concat, op::RmsNorm, op::Permute, op::Quantize,
                   op::Rope, op::MoeSum, op::MixStreams, op::StreamGates>(op);
}

}  // namespace moesaic::cpu
