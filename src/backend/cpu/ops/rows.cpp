#include <cmath>
#include <cstdint>
#include <cstring>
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
    kernels.accumulate(worker.scratch, type, 1, true, table.info().columns, output.row<float>(row));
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
          width = binder.plan[op.input].width, input = binder.view(op.input),
          output = binder.view(op.output)](int row, const Worker&) {
    kernel(kind, input.row<float>(row), parameter, width, output.row<float>(row));
  };
}

RowKernel bind_row(Binder& binder, const op::Binary& op) {
  const int width = binder.plan[op.output].width;
  const bool broadcasts = binder.plan[op.right].width < width;
  if (broadcasts) binder.need_thread_scratch(width * sizeof(float));
  return [kernel = binder.kernels.binary, kind = op.kind, parameter = op.parameter, width, broadcasts,
          left = binder.view(op.left), right = binder.view(op.right),
          output = binder.view(op.output)](int row, const Worker& worker) {
    float* const operand = broadcasts ? reinterpret_cast<float*>(worker.scratch) : right.row<float>(row);
    if (broadcasts) std::fill_n(operand, width, *right.row<float>(row));
    kernel(kind, left.row<float>(row), operand, parameter, width, output.row<float>(row));
  };
}

RowKernel bind_row(Binder& binder, const op::Slice& op) {
  return
      [skipped = op.first * size_of(binder.float_type(op.input)), bytes = binder.plan[op.output].row_bytes(),
       input = binder.view(op.input), output = binder.view(op.output)](int row, const Worker&) {
        std::memcpy(output.row(row), input.row(row) + skipped, bytes);
      };
}

RowKernel bind_row(Binder& binder, const op::Concat& op) {
  return [left_bytes = binder.plan[op.left].row_bytes(), right_bytes = binder.plan[op.right].row_bytes(),
          left = binder.view(op.left), right = binder.view(op.right),
          output = binder.view(op.output)](int row, const Worker&) {
    std::memcpy(output.row(row), left.row(row), left_bytes);
    std::memcpy(output.row(row) + left_bytes, right.row(row), right_bytes);
  };
}

RowKernel bind_row(Binder& binder, const op::RmsNorm& op) {
  return [&op, &kernels = binder.kernels, width = binder.plan[op.input].width, input = binder.view(op.input),
          output = binder.view(op.output)](int row, const Worker&) {
    const int length = static_cast<int>(op.weight.size());
    for (int start = 0; start < width; start += length) {
      float* normed = output.row<float>(row) + start;
      kernels.rms_norm(input.row<float>(row) + start, op.weight.data(), op.epsilon, length, normed);
      if (!op.bias.empty()) kernels.binary(BinaryKind::Add, normed, op.bias.data(), 0, length, normed);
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
  return [order = setting_by_row(binder, op.orders, op.offsets), input = binder.view(op.input),
          output = binder.view(op.output)](int row, const Worker&) {
    std::ranges::transform(order(row), output.row<float>(row),
                           [x = input.row<float>(row)](std::int32_t column) { return x[column]; });
  };
}

RowKernel bind_row(Binder& binder, const op::Quantize& op) {
  return
      [kernel = binder.kernels.quantize, format = setting_by_row(binder, op.formats, op.offsets),
       width = binder.plan[op.input].width, input = binder.view(op.input), output = binder.view(op.output)](
          int row, const Worker&) { kernel(format(row), input.row<float>(row), width, output.row(row)); };
}

RowKernel bind_row(Binder& binder, const op::RopeAngles& op) {
  return
      [&op, positions = binder.view(op.positions), output = binder.view(op.output)](int row, const Worker&) {
        const auto position = static_cast<float>(*positions.row<std::int32_t>(row));
        const std::size_t half = op.frequencies.size();
        for (std::size_t j = 0; j < half; ++j) {
          const float angle = position * op.frequencies[j];
          output.row<float>(row)[j] = std::cos(angle) * op.factor;
          output.row<float>(row)[half + j] = std::sin(angle) * op.factor;
        }
      };
}

RowKernel bind_row(Binder& binder, const op::Rope& op) {
  return [kernel = binder.kernels.rope, width = binder.plan[op.input].width, head_dim = op.head_dim,
          rotary_dim = binder.plan[op.angles].width, input = binder.view(op.input),
          angles = binder.view(op.angles), output = binder.view(op.output)](int row, const Worker&) {
    for (int start = 0; start < width; start += head_dim) {
      const float* const from = input.row<float>(row) + start;
      float* const to = output.row<float>(row) + start;
      kernel(from, angles.row<float>(row), rotary_dim, to);
      if (to != from) std::copy(from + rotary_dim, from + head_dim, to + rotary_dim);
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

class BoundRowChain final : public BoundOp {
 public:
  BoundRowChain(Binder& binder, Rows rows, std::span<const Op> ops) : rows_(rows) {
    for (const Op& op : ops) {
      kernels_.push_back(
          std::visit([&](const auto& description) { return bind_if_row_wise(binder, description); }, op));
    }
  }

  void run(const Worker& worker) override {
    // A task has up to a KV block of tokens, so that in a long prompt two threads seldom store into one line
    // of the KV cache.
    const int rows = rows_.count(worker.counts);
    const int task_rows = std::clamp(rows / (4 * worker.threads), 1, kKvBlockSize);
    if (!takes_part(worker, rows)) return;
    for (int first = claim() * task_rows; first < rows; first = claim() * task_rows) {
      for (int row = first; row < std::min(rows, first + task_rows); ++row) {
        for (const RowKernel& kernel : kernels_) kernel(row, worker);
      }
    }
  }

 private:
  const Rows rows_;
  std::vector<RowKernel> kernels_;
};

}  // namespace

std::unique_ptr<BoundOp> bind_chain(Binder& binder, Rows rows, std::span<const Op> ops) {
  return std::make_unique<BoundRowChain>(binder, rows, ops);
}

}  // namespace moesaic::cpu
