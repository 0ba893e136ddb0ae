#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>

#include "backend/reference/attention.h"
#include "backend/reference/matrix.h"
#include "backend/reference/recurrent.h"
#include "backend/reference/routing.h"
#include "backend/reference/sampling.h"
#include "backend/reference/streams.h"
#include "core/error.h"
#include "core/memory/allocation.h"
#include "program/passes/passes.h"
#include "program/passes/plan_memory.h"

namespace moesaic::reference {
namespace {

class Interpreter final : public Executable {
 public:
  Interpreter(Program program, MemoryPlan plan, WeightLayout layout)
      : program_(std::move(program)), plan_(std::move(plan)), memory_(plan_.bytes) {
    for (const Weight& weight : program_.weights()) matrices_.try_emplace(weight, *weight, layout);
  }

  BufferView view(BufferId buffer) override { return plan_.view(memory_.data(), buffer); }
  DeviceAccess* device() override { return nullptr; }

  Event launch(GraphId graph, const RowCounts& counts) override {
    counts_ = counts;
    for (const Op& op : program_.graphs[static_cast<std::size_t>(graph)])
      std::visit([&](const auto& alternative) { run(alternative); }, op);
    return {};
  }

 private:
  int rows(BufferId buffer) const { return plan_[buffer].rows.count(counts_); }
  int width(BufferId buffer) const { return plan_[buffer].width; }
  std::int32_t* ints(BufferId buffer, int row) { return view(buffer).row<std::int32_t>(row); }

  // get() and set() serve a buffer of any float type.
  float get(BufferId buffer, int row, int column) {
    const FloatType type = float_type_of(plan_[buffer].format).value_or(FloatType::F32);
    return load_float(type, view(buffer).row(row) + column * size_of(type));
  }
  void set(BufferId buffer, int row, int column, double value) {
    const FloatType type = float_type_of(plan_[buffer].format).value_or(FloatType::F32);
    store_float(type, static_cast<float>(value), view(buffer).row(row) + column * size_of(type));
  }

  std::vector<float> floats(BufferId buffer, int row, int first, int count) {
    const FloatType type = float_type_of(plan_[buffer].format).value_or(FloatType::F32);
    std::vector<float> values(count);
    load_floats(type, view(buffer).row(row) + first * size_of(type), values.size(), values.data());
    return values;
  }
  std::vector<float> floats(BufferId buffer, int row) { return floats(buffer, row, 0, width(buffer)); }
  void set_floats(BufferId buffer, int row, int first, std::span<const float> values) {
    for (const float value : values) set(buffer, row, first++, value);
  }

  template <typename Formula>
  void fill(BufferId output, Formula formula) {
    for (int row = 0; row < rows(output); ++row) {
      for (int column = 0; column < width(output); ++column) set(output, row, column, formula(row, column));
    }
  }

  void run(const op::Embed& o) {
    for (int row = 0; row < rows(o.output); ++row) {
      set_floats(o.output, row, 0, matrices_.at(o.table).row(*ints(o.tokens, row)));
    }
  }

  void run(const op::GatherRows& o) {
    for (int row = 0; row < rows(o.output); ++row) {
      std::memcpy(view(o.output).row(row), view(o.input).row(*ints(o.indices, row)),
                  plan_[o.input].row_bytes());
    }
  }

  void run(const op::Unary& o) {
    const auto value = definition_of(o.kind).value;
    fill(o.output, [&](int row, int column) { return value(get(o.input, row, column), o.parameter); });
  }

  void run(const op::Binary& o) {
    const auto value = definition_of(o.kind).value;
    fill(o.output, [&](int row, int column) {
      return value(get(o.left, row, column), get(o.right, row, column % width(o.right)), o.parameter);
    });
  }

  void run(const op::Slice& o) {
    fill(o.output, [&](int row, int column) { return get(o.input, row, o.first + column); });
  }

  void run(const op::Concat& o) {
    const int split = width(o.left);
    fill(o.output, [&](int row, int column) {
      return column < split ? get(o.left, row, column) : get(o.right, row, column - split);
    });
  }

  void run(const op::RmsNorm& o) {
    for (int row = 0; row < rows(o.output); ++row) {
      for (int start = 0; start < width(o.output); start += o.length) {
        const std::vector<float> x = floats(o.input, row, start, o.length);
        const double mean = o.subtracts_mean ? std::accumulate(x.begin(), x.end(), 0.0) / o.length : 0;
        double squares = 0;
        for (const double value : x) squares += (value - mean) * (value - mean);
        const double root =
            squares <= std::numeric_limits<float>::max() ? std::sqrt(squares / o.length + o.epsilon) : NAN;
        for (int i = 0; i < o.length; ++i) {
          const std::size_t at = (start + i) % o.weight.size();
          set(o.output, row, start + i,
              (x[i] - mean) / root * o.weight[at] + (o.bias.empty() ? 0 : o.bias[at]));
        }
      }
    }
  }

  void run(const op::MixStreams& o) {
    const int outputs = width(o.output) / o.stream_width;
    fill(o.output, [&](int row, int column) {
      double sum = 0;
      for (int i = 0; i < width(o.input) / o.stream_width; ++i) {
        const double weight = o.weights ? get(*o.weights, row, i * outputs + column / o.stream_width) : 1;
        sum += weight * get(o.input, row, i * o.stream_width + column % o.stream_width);
      }
      return sum;
    });
  }

  void run(const op::StreamGates& o) {
    for (int row = 0; row < rows(o.output); ++row)
      set_floats(o.output, row, 0, stream_gates(o, floats(o.input, row)));
  }

  int expert_of(const std::optional<BufferId>& offsets, int row) {
    int expert = 0;
    while (offsets && ints(*offsets, 0)[expert + 1] <= row) ++expert;
    return expert;
  }

  void run(const op::Permute& o) {
    fill(o.output,
         [&](int row, int column) { return get(o.input, row, o.orders[expert_of(o.offsets, row)][column]); });
  }

  void run(const op::Quantize& o) {
    for (int row = 0; row < rows(o.output); ++row) {
      quantize_activations(o.formats[expert_of(o.offsets, row)], floats(o.input, row),
                           view(o.output).row(row));
    }
  }

  // An int8 row keeps its scale apart from its codes, whose sums are exact. Any other row has the scale 1.
  struct MatmulInput {
    std::vector<float> values;
    float scale = 1;
  };

  MatmulInput matmul_input(BufferId buffer, int row) {
    if (plan_[buffer].format == RowFormat::Int8) {
      const auto* header = view(buffer).row<Int8RowHeader>(row);
      const auto* codes = reinterpret_cast<const std::int8_t*>(header + 1);
      return {{codes, codes + width(buffer)}, header->scale};
    }
    if (plan_[buffer].format != RowFormat::Fp8) return {floats(buffer, row)};
    std::vector<float> values(width(buffer));
    decode_fp8_row(plan_[buffer].fp8_layout(), view(buffer).row(row), values.data());
    return {std::move(values)};
  }

  // Multiplies an input row by `weights`, which is row `output` of the matrix.
  static float dot(const MatmulInput& input, const Matrix& matrix, int output,
                   const std::vector<float>& weights) {
    const int columns = matrix.info().columns;
    const int length = matrix.info().format.group == 0 ? columns : matrix.info().format.group;
    double total = 0;
    for (int start = 0; start < columns; start += length) {
      double sum = 0;
      for (int k = start; k < std::min(start + length, columns); ++k)
        sum += double{input.values[k]} * weights[k];
      total += static_cast<float>(sum) * input.scale * matrix.scale(output, start / length);
    }
    return static_cast<float>(total) + matrix.bias(output);
  }

  void run(const op::Matmul& o) {
    for (std::size_t group = 0; group < o.weights.size(); ++group) {
      const int begin = o.groups ? ints(o.groups->offsets, 0)[group] : 0;
      const int end = o.groups ? ints(o.groups->offsets, 0)[group + 1] : rows(o.output);
      std::vector<MatmulInput> inputs;
      for (int row = begin; row < end; ++row) {
        const int source = o.groups && o.groups->source_rows ? *ints(*o.groups->source_rows, row) : row;
        inputs.push_back(matmul_input(o.input, source));
      }
      const Matrix& matrix = matrices_.at(o.weights[group]);
      for (int column = 0; column < width(o.output) && begin < end; ++column) {
        const std::vector<float> weights = matrix.row(column);
        for (int row = begin; row < end; ++row)
          set(o.output, row, column, dot(inputs[row - begin], matrix, column, weights));
      }
    }
  }

  void run(const op::HeadMatmul& o) {
    const WeightInfo& shape = o.weights.front()->info();
    for (int column = 0; column < width(o.output); ++column) {
      const int head = column / shape.rows;
      const std::vector<float> weights = matrices_.at(o.weights[head]).row(column % shape.rows);
      for (int row = 0; row < rows(o.output); ++row) {
        double sum = 0;
        for (int k = 0; k < shape.columns; ++k)
          sum += double{get(o.input, row, head * shape.columns + k)} * weights[k];
        set(o.output, row, column, sum);
      }
    }
  }

  void run(const op::GraphBreak& /*for the host*/) {}
  void run(const auto& /*fused or collective*/) { fail("the reference back end cannot run this op"); }

  void run(const op::RopeAngles& o) {
    const int half = static_cast<int>(o.frequencies.size());
    fill(o.output, [&](int row, int column) {
      const double angle =
          static_cast<float>(*ints(o.positions, row) + o.offset) * o.frequencies[column % half];
      return (column < half ? std::cos(angle) : std::sin(angle)) * o.factor;
    });
  }

  void run(const op::Rope& o) {
    const int half = width(o.angles) / 2;
    const auto [first, interleaved] = o.channels;
    for (int row = 0; row < rows(o.output); ++row) {
      std::vector<float> x = floats(o.input, row);
      for (int head = 0; head < width(o.input); head += o.head_dim) {
        for (int j = 0; j < half; ++j) {
          const int at = head + first + (interleaved ? 2 * j : j);
          const int partner = at + (interleaved ? 1 : half);
          const double a = x[at];
          const double b = x[partner];
          const double cosine = get(o.angles, row, j);
          const double sine = get(o.angles, row, half + j);
          x[at] = static_cast<float>(a * cosine - b * sine);
          x[partner] = static_cast<float>(a * sine + b * cosine);
        }
      }
      set_floats(o.output, row, 0, x);
    }
  }

  Cache cache(BufferId buffer, const op::AttentionSpec& spec) { return {plan_[buffer], view(buffer), spec}; }
  const std::int32_t* kv_blocks(BufferId block_table, BufferId sequences, int row) {
    return ints(block_table, *ints(sequences, row));
  }

  void run(const op::CacheWrite& o) {
    const auto [first_dim, second_dim] = o.spec.cached_dims();
    for (int row = 0; row < rows(o.slots); ++row) {
      if (o.positions && (*ints(*o.positions, row) + 1) % o.spec.compress_ratio != 0) continue;
      for (int head = 0; head < o.spec.kv_heads; ++head) {
        cache(o.cache, o.spec)
            .store(*ints(o.slots, row), head, floats(o.vectors[0], row, head * first_dim, first_dim),
                   floats(o.vectors[1], row, head * second_dim, second_dim));
      }
    }
  }

  std::vector<float> query_of(const op::Attention& o, int row, int head) {
    std::vector<float> query = floats(o.queries, row, head * o.spec.head_dim, o.spec.head_dim);
    if (o.rotary_queries) {
      const int dim = o.spec.rotary_key_dim;
      std::ranges::copy(floats(*o.rotary_queries, row, head * dim, dim), std::back_inserter(query));
    }
    return query;
  }

  void run(const op::Compress& o) {
    const auto& [positions, sequences, block_table, source] = o.source;
    for (int row = 0; row < rows(o.output); ++row) {
      set_floats(
          o.output, row, 0,
          compress(o, cache(source, o.spec), kv_blocks(block_table, sequences, row), *ints(positions, row)));
    }
  }

  void run(const op::Indexer& o) {
    const auto& [positions, sequences, block_table, source] = o.source;
    for (int row = 0; row < rows(o.output); ++row) {
      select_candidates(o, cache(source, o.spec), kv_blocks(block_table, sequences, row),
                        *ints(positions, row), floats(o.queries, row),
                        o.head_weights ? floats(*o.head_weights, row) : std::vector<float>(),
                        ints(o.output, row));
    }
  }

  std::vector<std::vector<float>> keys_of(const op::Attention& o, int row, int kv_head) {
    const std::int32_t* selected = nullptr;
    if (o.selection) {
      const auto& [candidates, spec] = *o.selection;
      selected = ints(candidates, row) + std::ptrdiff_t{spec.per_head ? kv_head : 0} * spec.top_k;
    }
    const VisibleKeys visible = visible_keys(o, *ints(o.positions, row), selected);
    std::vector<std::vector<float>> keys;
    const auto read = [&](BufferId source, BufferId block_table, int ratio, const std::vector<int>& entries) {
      op::AttentionSpec spec = o.spec;
      spec.compress_ratio = ratio;
      const Cache stored = cache(source, spec);
      for (const int entry : entries)
        keys.push_back(stored.read(kv_blocks(block_table, o.sequences, row), entry, kv_head));
    };
    if (o.compressed)
      read(o.compressed->cache, o.compressed->block_table, o.compressed->ratio, visible.entries);
    read(o.cache, o.block_table, 1, visible.tokens);
    return keys;
  }

  void run(const op::Attention& o) {
    const int dim = o.spec.head_dim;
    const int group = o.spec.group_size();
    std::vector<float> result(dim);
    for (int row = 0; row < rows(o.output); ++row) {
      for (int kv_head = 0; kv_head < o.spec.kv_heads; ++kv_head) {
        const std::vector<std::vector<float>> tokens = keys_of(o, row, kv_head);
        for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
          const double sink = o.sinks.empty() ? -INFINITY : o.sinks[head];
          attend(query_of(o, row, head), o.spec.scale, sink, tokens, o.spec.is_latent() ? 0 : dim, result);
          set_floats(o.output, row, head * dim, result);
        }
      }
    }
  }

  template <typename Recurrent, typename Inputs>
  void run_recurrent(const Recurrent& o, Inputs inputs_of_row) {
    for (int index = 0; index < rows(o.updates); ++index) {
      const StateUpdate& update = *view(o.updates).template row<StateUpdate>(index);
      std::vector<std::vector<float>> inputs(update.rows);
      for (int i = 0; i < update.rows; ++i) inputs[i] = inputs_of_row(update.first_row + i);
      const auto results = run_update(recurrence_of(o), update, inputs, view(o.state));
      for (int i = 0; i < update.rows; ++i) set_floats(o.output, update.first_row + i, 0, results[i]);
    }
  }

  void run(const op::CausalConv& o) {
    run_recurrent(o, [&](int row) { return floats(o.input, row); });
  }

  void run(const op::DeltaRule& o) {
    run_recurrent(o, [&](int row) {
      std::vector<float> qkv = floats(o.qkv, row);
      std::ranges::rotate(qkv, qkv.begin() + std::ptrdiff_t{o.spec.key_heads} * o.spec.key_dim);
      std::vector<float> inputs = floats(o.a, row);
      std::ranges::copy(floats(o.b, row), std::back_inserter(inputs));
      inputs.insert(inputs.end(), qkv.begin(), qkv.end());
      return inputs;
    });
  }

  void run(const op::Route& o) {
    std::vector<float> weights(width(o.weights));
    for (int row = 0; row < rows(o.logits); ++row) {
      route(o.rule, floats(o.logits, row), o.choices ? floats(*o.choices, row) : std::vector<float>(),
            ints(o.experts, row), weights);
      set_floats(o.weights, row, 0, weights);
    }
  }

  void run(const op::GroupByExpert& o) {
    int sorted = 0;
    ints(o.offsets, 0)[0] = 0;
    for (int expert = 0; expert + 1 < width(o.offsets); ++expert) {
      for (int row = 0; row < rows(o.experts); ++row) {
        for (int choice = 0; choice < width(o.experts); ++choice) {
          if (ints(o.experts, row)[choice] != expert) continue;
          *ints(o.source_rows, sorted) = row;
          ints(o.pair_rows, row)[choice] = sorted++;
          ++view(o.load).row<std::int64_t>(0)[expert];
        }
      }
      ints(o.offsets, 0)[expert + 1] = sorted;
    }
  }

  void run(const op::MoeSum& o) {
    fill(o.output, [&](int row, int column) {
      double sum = 0;
      for (int choice = 0; choice < width(o.weights); ++choice) {
        sum += double{get(o.weights, row, choice)} * get(o.rows, ints(o.pair_rows, row)[choice], column);
      }
      return sum;
    });
  }

  void run(const op::Sample& o) {
    for (int row = 0; row < rows(o.output); ++row) {
      *view(o.output).row<SampledToken>(row) =
          sample(floats(o.logits, row), *view(o.requests).row<SampleRequest>(row),
                 view(o.edits).row<LogitEdit>(row), view(o.masks).row<std::uint32_t>(row));
    }
  }

  const Program program_;
  const MemoryPlan plan_;
  MappedBuffer memory_;
  std::map<Weight, Matrix> matrices_;
  RowCounts counts_;
};

class ReferenceBackend final : public Backend {
 public:
  std::string name() const override { return "reference"; }

  // The reference fuses nothing, and runs the ops in their recorded order.
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    assign_types(program, FloatType::F32);
    MemoryPlan plan = plan_memory(program, capacity, unpadded_stride);

    CompiledProgram compiled{.program = program, .buffer_bytes = plan.bytes};
    compiled.load = [program = std::move(program), plan = std::move(plan),
                     layout = options.layout]() mutable {
      return std::make_unique<Interpreter>(std::move(program), std::move(plan), layout);
    };
    return compiled;
  }
};

}  // namespace
}  // namespace moesaic::reference

std::unique_ptr<moesaic::Backend> moesaic::make_reference_backend() {
  return std::make_unique<reference::ReferenceBackend>();
}
