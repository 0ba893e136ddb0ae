#include "engine/startup/self_test.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/caches.h"
#include "program/weights/random_weight.h"

namespace moesaic {
namespace {

constexpr int kTokens = 37;
constexpr int kExperts = 3;
constexpr int kExpertWidth = 41;
constexpr op::AttentionSpec kHeads{.query_heads = 2, .kv_heads = 1, .head_dim = 34};
constexpr int kWidth = kHeads.query_heads * kHeads.head_dim;
// Matrix instructions take only widths and groups that are multiples of their own width, as a real model's
// are.
constexpr int kInstructionWidth = 64;
constexpr int kWideWidth = 3 * kInstructionWidth;
constexpr auto kLatent = op::AttentionSpec::latent(2, kHeads.head_dim, 6);
// A model that computes in bf16 rounds its scores and its outputs by up to half of this each.
constexpr double kBf16Spacing = 0x1p-7;
constexpr int kKvBlocks = (kTokens + kKvBlockSize - 1) / kKvBlockSize;

// Returns one weight for each format in use, with groups and static scales that suit the small problem.
std::vector<WeightInfo> formats_in(const Program& program) {
  std::vector<WeightInfo> formats;
  for (const Weight& weight : program.weights()) {
    WeightInfo info{
        .format = weight->info().format, .activations = weight->info().activations, .has_bias = true};
    info.format.group = std::min(info.format.group, kInstructionWidth);
    info.activations.group = std::min(info.activations.group, kInstructionWidth);
    info.activations.scale = 1.0F / 128;
    info.activations.zero = 0;
    const auto same = [&](const WeightInfo& known) {
      return known.format == info.format && known.activations == info.activations;
    };
    if (std::ranges::none_of(formats, same)) formats.push_back(std::move(info));
  }
  return formats;
}

// Returns null if the program has no such op that is `wanted`.
template <typename Description, typename Predicate>
const Description* find_op(const Program& program, Predicate wanted) {
  for (const std::vector<Op>& ops : program.graphs) {
    for (const Op& op : ops) {
      if (const auto* found = std::get_if<Description>(&op); found != nullptr && wanted(*found)) return found;
    }
  }
  return nullptr;
}

template <typename Description>
const Description* find_op(const Program& program) {
  return find_op<Description>(program, [](const Description&) { return true; });
}

bool has_latent_cache(const Program& program) {
  return find_op<op::CacheWrite>(program, [](const auto& write) { return write.spec.is_latent(); }) !=
         nullptr;
}

bool has_window_or_sinks(const Program& program) {
  return widest_window(program) > 0 || find_op<op::Attention>(program, [](const auto& attention) {
                                         return !attention.sinks.empty();
                                       }) != nullptr;
}

// Returns the activation of the program's MLPs, whether or not they are fused yet.
BinaryKind activation_in(const Program& program) {
  if (const auto* fused = find_op<op::GatedMatmul>(program)) return fused->activation;
  const auto* clamped = find_op<op::Binary>(program, [](const auto& op) {
    return op.kind == BinaryKind::SwiGluOai || op.kind == BinaryKind::SwiGluClamped;
  });
  return clamped != nullptr ? clamped->kind : BinaryKind::SwiGlu;
}

// A back end may round the queries and the softmax's weights to bf16. From an f16 cache it then rounds the
// keys and the values too, which doubles the error.
double attention_tolerance(const Backend& backend, CacheType cache) {
  if (!backend.rounds_attention() || cache == CacheType::F32) return 1e-5;
  return cache == CacheType::F16 ? 2 * kBf16Spacing : kBf16Spacing;
}

// Every check starts from the inputs, so that one kernel's rounding does not loosen the bound on the next.
class Problem {
 public:
  Problem(const Program& model, const Backend& backend)
      : attention_tolerance_(attention_tolerance(backend, cache_type(model))) {
    ops_.begin_graph();
    const Value x = float_input(kWidth);
    const Value kv = float_input(kHeads.head_dim);
    // There is one sequence, whose KV blocks are in order, so a token's slot is its position.
    positions_ = ops_.input("positions", RowDomain::Tokens, RowFormat::I32);
    block_table_ = ops_.input("block table", RowDomain::Sequences, RowFormat::I32, kKvBlocks);
    const AttentionMetadata metadata{positions_, ops_.input("sequences", RowDomain::Tokens, RowFormat::I32),
                                     positions_, block_table_};

    const Value angles = ops_.rope_angles(positions_, values(kHeads.head_dim / 2), 1);
    check("norm and rotation", ops_.rope(ops_.rms_norm(ops_.add(x, x), values(kWidth), 1e-6F), angles), 1e-5);
    check("partial rotation", ops_.rope(x, angles, kWidth), 1e-5);
    const Value cache = ops_.cache_write(kv, float_input(kHeads.head_dim), metadata, kHeads, FloatType::Bf16);
    check(fmt::format("{} attention", name_of(cache_type(model))), ops_.attention(x, cache, metadata, kHeads),
          attention_tolerance_);
    if (has_latent_cache(model)) check_latent_attention(x, kv, metadata);
    if (has_window_or_sinks(model)) check_windowed_attention(x, kv, metadata);
    if (const auto* conv = find_op<op::CausalConv>(model))
      check("causal convolution", ops_.causal_conv(x, state_updates(), values(conv->taps * kWidth)), 1e-5);
    if (const auto* delta = find_op<op::DeltaRule>(model)) check_delta_rule(delta->spec);
    if (find_op<op::Slice>(model) != nullptr) check("slice", ops_.slice(x, 3, kHeads.head_dim), 0);
    if (const auto* by_head = find_op<op::HeadMatmul>(model)) {
      const WeightInfo format{.format = by_head->weights.front()->info().format};
      const Value y =
          ops_.head_matmul(x, {weight(format, 35, kHeads.head_dim), weight(format, 35, kHeads.head_dim)});
      check("per-head matmul", y, 1e-5);
    }
    if (find_op<op::Concat>(model) != nullptr) check("concatenation", ops_.concat(kv, x), 0);
    if (const auto* route = find_op<op::Route>(model)) check_routing(route->rule);

    const Routing routing = ops_.route(float_input(kExperts), 2, {.renormalize = true});
    const Value wide = bf16_input(kWideWidth);
    for (const WeightInfo& format : formats_in(model)) {
      check(format.format.describe() + " matmul", ops_.matmul(x, weight(format, 35, kWidth)), 1e-5);
      check("wide " + format.format.describe() + " matmul", ops_.matmul(wide, weight(format, 35, kWideWidth)),
            1e-5);
      const Value gate = ops_.grouped_matmul(x, experts(format, kExpertWidth, kWidth), routing);
      const Value up = ops_.grouped_matmul(x, experts(format, kExpertWidth, kWidth), routing);
      const Value hidden = ops_.binary(activation_in(model), gate, up, 0.7F);
      const Value results =
          ops_.grouped_matmul(hidden, experts(format, kWidth, kExpertWidth), routing, FloatType::Bf16);
      // A value on the edge between two codes may round either way, and E4M3's are an eighth apart.
      const bool coarse = format.activations.type == ActivationFormat::Type::E4M3;
      check(format.format.describe() + " expert", ops_.moe_sum(results, routing), coarse ? 1e-1 : 1e-2);
    }
    check_elementwise_ops(x);
    program_ = std::move(ops_).finish();
    set_cache_type(program_, cache_type(model));
  }

  void compare(Backend& backend, Backend& reference) const {
    const std::unique_ptr<Executable> actual = run(backend);
    const std::unique_ptr<Executable> expected = run(reference);
    for (const Check& entry : checks_) {
      float largest = 0;
      float worst = 0;
      for (int row = 0; row < kTokens; ++row) {
        for (int column = 0; column < program_[entry.value].width; ++column) {
          const float wanted = expected->view(entry.value).row<float>(row)[column];
          const float error = std::abs(actual->view(entry.value).row<float>(row)[column] - wanted);
          largest = std::max(largest, std::abs(wanted));
          worst = std::isnan(error) ? INFINITY : std::max(worst, error);
        }
      }
      if (worst > entry.tolerance * largest) {
        fail(
            "self-test: the {} {} kernel is off by {:.3g} on values up to {:.3g}, so its answers cannot be "
            "trusted; choose other kernels with --device or --isa",
            backend.name(), entry.name, worst, largest);
      }
    }
  }

  std::vector<float> results(Backend& backend) const {
    const std::unique_ptr<Executable> executable = run(backend);
    std::vector<float> all;
    for (const Check& entry : checks_) {
      for (int row = 0; row < kTokens; ++row) {
        const float* first = executable->view(entry.value).row<float>(row);
        all.insert(all.end(), first, first + program_[entry.value].width);
      }
    }
    return all;
  }

 private:
  struct Check {
    std::string name;
    Value value;
    double tolerance;  // as a fraction of the largest value
  };

  std::vector<float> values(int count) {
    std::vector<float> result(count);
    std::ranges::generate(result, [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
    return result;
  }

  Value float_input(int width) {
    const Value input = ops_.input("input", RowDomain::Tokens, RowFormat::F32, width);
    inputs_[input] = values(kTokens * width);
    return input;
  }

  // A matmul may round its inputs to bf16, which leaves these as they are. That holds after rounding to E4M3
  // too, because each group's largest value makes its scale a power of two.
  Value bf16_input(int width) {
    constexpr float kLargest = 448.0F / 512;
    const Value input = float_input(width);
    std::vector<float>& numbers = inputs_[input];
    for (std::size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = i % 8 == 0 ? kLargest : std::round(numbers[i] * kLargest * 256) / 256;
    return input;
  }

  Weight weight(WeightInfo format, int rows, int columns) {
    format.rows = rows;
    format.columns = columns;
    return random_weight(std::move(format), random_());
  }

  std::vector<Weight> experts(const WeightInfo& format, int rows, int columns) {
    std::vector<Weight> weights(kExperts);
    std::ranges::generate(weights, [&] { return weight(format, rows, columns); });
    return weights;
  }

  void check(std::string name, Value value, double tolerance) {
    checks_.push_back({std::move(name), ops_.share(value), tolerance});
  }

  void check_latent_attention(Value queries, Value latents, const AttentionMetadata& metadata) {
    const Value cache =
        ops_.cache_write(latents, float_input(kLatent.rotary_key_dim), metadata, kLatent, FloatType::Bf16);
    const Value rotary_queries = float_input(kLatent.query_heads * kLatent.rotary_key_dim);
    check("latent attention", ops_.attention(queries, cache, metadata, kLatent, rotary_queries),
          attention_tolerance_);
  }

  void check_windowed_attention(Value queries, Value keys, const AttentionMetadata& metadata) {
    op::AttentionSpec spec = kHeads;
    spec.window = kKvBlockSize + 3;
    const Value cache = ops_.cache_write(keys, float_input(spec.head_dim), metadata, spec, FloatType::Bf16);
    check("windowed attention", ops_.attention(queries, cache, metadata, spec, {}, values(spec.query_heads)),
          attention_tolerance_);
  }

  Value state_updates() {
    if (!updates_) updates_ = ops_.state_updates();
    return *updates_;
  }

  // A back end may have a kernel for one size of head, so the heads are as wide as the model's.
  void check_delta_rule(const op::DeltaRuleSpec& model) {
    const op::DeltaRuleSpec spec{1, 2, model.key_dim, model.value_dim};
    const Value qkv = float_input(spec.input_width());
    const Value a = float_input(spec.value_heads);
    const Value b = float_input(spec.value_heads);
    check("delta rule",
          ops_.delta_rule(qkv, a, b, state_updates(), spec, {0.02F, 1}, values(spec.value_heads)), 1e-5);
  }

  void check_elementwise_ops(Value x) {
    const Value y = float_input(kWidth);
    for (const UnaryDefinition& unary : kUnaryDefinitions)
      check(std::string(unary.name), ops_.unary(unary.kind, x, 0.7F), 1e-5);
    for (const BinaryDefinition& binary : kBinaryDefinitions)
      check(std::string(binary.name), ops_.binary(binary.kind, x, y, 0.7F), 1e-5);
    check("one-column multiply", ops_.binary(BinaryKind::Multiply, x, float_input(1)), 1e-5);
  }

  // The weights also show which experts were chosen.
  void check_routing(op::RoutingRule rule) {
    const int expert_count = 5 * rule.groups;
    if (!rule.bias.empty()) rule.bias = values(expert_count);
    check("routing", ops_.route(float_input(expert_count), 3, std::move(rule)).weights, 1e-5);
  }

  std::unique_ptr<Executable> run(Backend& backend) const {
    RowCounts counts;
    counts[RowDomain::Tokens] = kTokens;
    counts[RowDomain::Sequences] = 1;
    counts[RowDomain::KvBlocks] = counts[RowDomain::WindowBlocks] = kKvBlocks;
    counts[RowDomain::StateSlots] = 1;
    std::unique_ptr<Executable> executable = backend.compile(program_, counts, {}).load();

    for (int row = 0; row < kTokens; ++row) {
      *executable->view(positions_).row<std::int32_t>(row) = row;
      executable->view(block_table_).row<std::int32_t>(0)[row / kKvBlockSize] = row / kKvBlockSize;
      for (const auto& [input, numbers] : inputs_) {
        const std::size_t width = program_[input].width;
        std::copy_n(&numbers[row * width], width, executable->view(input).row<float>(row));
      }
    }
    if (updates_) {
      // The results then depend on a stored state and on a replayed token.
      StateUpdate update{.rows = kTokens, .store_count = 1, .stores = {{{kTokens - 1, 0}}}};
      *executable->view(*updates_).row<StateUpdate>(0) = update;
      executable->launch(GraphId{}, counts);
      update.source = 0;
      update.replayed = update.log = 1;
      update.stores[0].after = 1 + kTokens;
      *executable->view(*updates_).row<StateUpdate>(0) = update;
    }
    executable->launch(GraphId{}, counts);
    return executable;
  }

  const double attention_tolerance_;
  std::mt19937 random_;
  ProgramBuilder ops_;
  Program program_;
  Value positions_{};
  Value block_table_{};
  std::optional<Value> updates_;
  std::map<Value, std::vector<float>> inputs_;
  std::vector<Check> checks_;
};

}  // namespace

void self_test(Backend& backend, const Program& program) {
  Problem(program, backend).compare(backend, *make_reference_backend());
}

std::vector<float> self_test_results(Backend& backend, const Program& program) {
  return Problem(program, backend).results(backend);
}

}  // namespace moesaic
