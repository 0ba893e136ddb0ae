#include "engine/startup/self_test.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "backend/reference/reference_backend.h"
#include "engine/startup/self_test_problem.h"
#include "program/caches.h"
#include "program/offload/expert_offload.h"

namespace moesaic {
namespace {

constexpr int kExperts = 3;
constexpr int kExpertWidth = 41;
constexpr op::AttentionSpec kHeads{.query_heads = 2, .kv_heads = 1, .head_dim = 34};
constexpr int kWidth = kHeads.query_heads * kHeads.head_dim;
// Matrix instructions take only widths and groups that are multiples of their own width, as a real model's
// are.
constexpr int kInstructionWidth = 64;
constexpr int kWideWidth = 3 * kInstructionWidth;
constexpr auto kLatent = op::AttentionSpec::latent(2, kHeads.head_dim, 6);
constexpr double kBf16Spacing = SelfTestProblem::kBf16Spacing;
constexpr int kSparseUnit = 3;  // the tokens of a group or a candidate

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

template <typename Description, typename Predicate>
bool has_op(const Program& program, Predicate wanted) {
  return find_op<Description>(program, wanted) != nullptr;
}

bool has_latent_cache(const Program& program) {
  return has_op<op::CacheWrite>(program,
                                [](const auto& op) { return op.spec.is_latent() && !op.spec.sparse; });
}

bool has_window_or_sinks(const Program& program) {
  return widest_window(program) > 0 ||
         has_op<op::Attention>(program, [](const auto& op) { return !op.sinks.empty(); });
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

// Records a check for each kind of kernel that a model needs. Every check starts from the inputs, so that one
// kernel's rounding does not loosen the bound on the next.
class ModelChecks : public SelfTestProblem {
 public:
  ModelChecks(const Program& model, const Backend& backend)
      : SelfTestProblem(cache_type(model)),
        model_(model),
        attention_tolerance_(attention_tolerance(backend, cache_type(model))),
        fp8_sum_error_(backend.fp8_sum_error()) {
    const Value x = float_input(kWidth);
    const Value kv = float_input(kHeads.head_dim);
    check_norms_and_rotations(x);
    check_attention(x, kv);
    check_sparse_ops(x, kv);
    check_streams(x);
    check_recurrent_ops(x);
    if (find_op<op::Slice>(model) != nullptr) check("slice", ops.slice(x, 3, kHeads.head_dim), 0);
    if (find_op<op::Concat>(model) != nullptr) check("concatenation", ops.concat(kv, x), 0);
    check_routing();
    check_matmuls(bf16_input(kWidth));
    if (backend.activation_type() != FloatType::F32) check_rounded_layer();
    check_elementwise_ops(x);
  }

 private:
  // Returns whole numbers from -bound to bound.
  std::vector<float> integers(int count, float bound) {
    std::vector<float> numbers = values(count);
    for (float& number : numbers) number = std::round(number * bound);
    return numbers;
  }

  // A matmul may round its inputs to bf16, which leaves these as they are. That holds after rounding to E4M3
  // too, because each group's largest value makes its scale a power of two.
  Value bf16_input(int width) {
    constexpr float kLargest = 448.0F / 512;
    std::vector<float> numbers = values(kTokens * width);
    for (std::size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = i % 8 == 0 ? kLargest : std::round(numbers[i] * kLargest * 256) / 256;
    return input(std::move(numbers));
  }

  std::vector<Weight> experts(const WeightInfo& format, int rows, int columns) {
    std::vector<Weight> weights(kExperts);
    std::ranges::generate(weights, [&] { return weight(format, rows, columns); });
    return weights;
  }

  void check_norms_and_rotations(Value x) {
    constexpr int kDim = kHeads.head_dim;
    const Value angles = ops.rope_angles(metadata().positions, values(kDim / 2), 1);
    check("norm and rotation", ops.rope(ops.rms_norm(ops.add(x, x), values(kWidth), 1e-6F), angles), 1e-5);
    check("partial rotation", ops.rope(x, angles, kWidth), 1e-5);
    if (has_op<op::Rope>(model_,
                         [](const auto& op) { return op.channels.interleaved || op.channels.first > 0; }) ||
        has_op<op::RopeAngles>(model_, [](const auto& op) { return op.offset != 0; })) {
      const Value earlier = ops.rope_angles(metadata().positions, values(5), 1, -3);
      check("interleaved rotation", ops.rope(x, earlier, kDim, {.first = 7, .interleaved = true}), 1e-5);
    }
    if (has_op<op::RmsNorm>(model_, [](const auto& op) { return op.length < std::ssize(op.weight); }))
      check("grouped norm", ops.grouped_rms_norm(x, kDim, values(kWidth), 1e-6F), 1e-5);
    if (has_op<op::RmsNorm>(model_, [](const auto& op) { return op.subtracts_mean; })) {
      const std::vector<float> numbers = values(kDim);
      check("layer norm", ops.layer_norm(x, numbers, 1e-6F, numbers), 1e-5);
    }
  }

  Value cache_of(Value first, const op::AttentionSpec& spec) {
    return ops.cache_write(first, float_input(spec.cached_dims()[1]), metadata(), spec, FloatType::Bf16);
  }

  void check_attention(Value queries, Value keys) {
    check(fmt::format("{} attention", name_of(cache_type(model_))),
          ops.attention(queries, cache_of(keys, kHeads), metadata(), kHeads), attention_tolerance_);
    if (has_latent_cache(model_)) {
      const Value cache = cache_of(keys, kLatent);
      const Value rotary_queries = float_input(kLatent.query_heads * kLatent.rotary_key_dim);
      check("latent attention", ops.attention(queries, cache, metadata(), kLatent, rotary_queries),
            attention_tolerance_);
    }
    if (has_window_or_sinks(model_)) {
      op::AttentionSpec spec = kHeads;
      spec.window = kKvBlockSize + 3;
      const Value cache = cache_of(keys, spec);
      check("windowed attention",
            ops.attention(queries, cache, metadata(), spec, {}, values(spec.query_heads)),
            attention_tolerance_);
    }
  }

  // The numbers are small integers, so every back end has the same scores and must make the same selection. A
  // key's first channel, which the queries ignore, makes the scale of an 8-bit cache 1.
  op::Selection exact_selection(bool per_head) {
    constexpr int kDim = kHeads.head_dim;
    const int heads = per_head ? kHeads.kv_heads : 9;
    std::vector<float> queries = integers(kTokens * heads * kDim, 3);
    std::vector<float> keys = integers(kTokens * kDim, 3);
    for (std::size_t i = 0; i < queries.size(); i += kDim) queries[i] = 0;
    for (std::size_t i = 0; i < keys.size(); i += kDim)
      keys[i] = cache_type(model_) == CacheType::Int8 ? 127 : 448;
    std::optional<Value> head_weights;
    if (!per_head) head_weights = input(integers(kTokens * heads, 3));
    const Value rows = input(std::move(queries));
    return ops.indexer(rows, head_weights, input(std::move(keys)), metadata(),
                       {4, kSparseUnit, per_head ? 1 : 0, per_head}, FloatType::Bf16);
  }

  void check_sparse_ops(Value queries, Value keys) {
    if (const auto* pooling = find_op<op::Compress>(model_)) {
      const Value gates = float_input(pooling->biases.empty() ? 0 : kWidth);
      check("key pooling",
            ops.compress(queries, gates, metadata(), kSparseUnit, pooling->overlaps,
                         values(kSparseUnit * ops[gates].width), FloatType::Bf16),
            1e-5);
    }
    SparseKeys sparse;
    if (const auto* indexer = find_op<op::Indexer>(model_)) {
      sparse.selection = exact_selection(indexer->selection.per_head);
      check("indexer", sparse.selection->candidates, 0);
    }
    const auto* layer = find_op<op::Attention>(model_, [](const auto& op) { return op.spec.sparse; });
    if (layer == nullptr) return;
    op::AttentionSpec spec = layer->spec.is_latent() ? kLatent : kHeads;
    spec.sparse = true;
    spec.rotary_key_dim = std::min(spec.rotary_key_dim, layer->spec.rotary_key_dim);
    if (has_op<op::Attention>(model_, [](const auto& op) { return op.compressed.has_value(); })) {
      op::AttentionSpec distant = spec;
      distant.compress_ratio = kSparseUnit;
      sparse.compressed = {metadata().block_table, cache_of(float_input(spec.head_dim), distant),
                           kSparseUnit};
      spec.window = 5;
    }
    std::optional<Value> rotary_queries;
    if (spec.rotary_key_dim > 0) rotary_queries = float_input(spec.query_heads * spec.rotary_key_dim);
    check("sparse attention",
          ops.attention(queries, cache_of(keys, spec), metadata(), spec, rotary_queries, {}, sparse),
          attention_tolerance_);
  }

  void check_streams(Value x) {
    constexpr int kStreams = 4;
    if (find_op<op::MixStreams>(model_) != nullptr)
      check("stream mixing", ops.mix_streams(x, kWidth / kStreams, float_input(3 * kStreams)), 1e-5);
    if (const auto* gates = find_op<op::StreamGates>(model_)) {
      const std::vector<float> numbers = values((2 + kStreams) * kStreams);
      check("stream gates",
            ops.stream_gates(float_input((2 + kStreams) * kStreams), numbers, numbers, kStreams, 3,
                             gates->epsilon),
            1e-5);
    }
  }

  // A back end may have a kernel for one size of head, so the delta rule's are as wide as the model's.
  void check_recurrent_ops(Value x) {
    if (const auto* conv = find_op<op::CausalConv>(model_))
      check("causal convolution", ops.causal_conv(x, state_updates(), values(conv->taps * kWidth)), 1e-5);
    const auto* delta = find_op<op::DeltaRule>(model_);
    if (delta == nullptr) return;
    op::DeltaRuleSpec spec = delta->spec;
    spec.value_heads = 2;
    spec.key_heads = spec.is_kda() ? 2 : 1;
    const int decays = spec.value_heads * spec.decay_width();
    const Value qkv = float_input(spec.input_width());
    const Value a = float_input(decays);
    const Value b = float_input(spec.value_heads);
    check("delta rule", ops.delta_rule(qkv, a, b, state_updates(), spec, {0.02F, 1}, values(decays)), 1e-5);
  }

  // The weights also show which experts were chosen.
  void check_routing() {
    constexpr int kTopK = 3;
    for (const bool hashed : {false, true}) {
      const auto* route =
          find_op<op::Route>(model_, [&](const auto& op) { return op.choices.has_value() == hashed; });
      if (route == nullptr) continue;
      op::RoutingRule rule = route->rule;
      const int expert_count = 5 * rule.groups;
      if (!rule.bias.empty()) rule.bias = values(expert_count);
      std::optional<Value> choices;
      if (hashed) {
        std::vector<float> ids = integers(kTokens * kTopK, 2);
        for (float& id : ids) id += 2;
        choices = input(std::move(ids));
      }
      check(hashed ? "hashed routing" : "routing",
            ops.route(float_input(expert_count), kTopK, std::move(rule), choices).weights, 1e-5);
    }
  }

  void check_matmuls(Value x) {
    if (const auto* by_head = find_op<op::HeadMatmul>(model_)) {
      const WeightInfo format{.format = by_head->weights.front()->info().format};
      const Value y =
          ops.head_matmul(x, {weight(format, 35, kHeads.head_dim), weight(format, 35, kHeads.head_dim)});
      check("per-head matmul", y, 1e-5);
    }
    const Routing routing = ops.route(float_input(kExperts), 2, {.renormalize = true});
    const Value wide = bf16_input(kWideWidth);
    for (const WeightInfo& format : formats_in(model_)) {
      const bool on_fp8 = format.activations.type == ActivationFormat::Type::E4M3;
      const double tolerance = 1e-5 + (on_fp8 ? fp8_sum_error_ : 0);
      check(format.format.describe() + " matmul", ops.matmul(x, weight(format, 35, kWidth)), tolerance);
      check("wide " + format.format.describe() + " matmul", ops.matmul(wide, weight(format, 35, kWideWidth)),
            tolerance);
      const Value gate = ops.grouped_matmul(x, experts(format, kExpertWidth, kWidth), routing);
      const Value up = ops.grouped_matmul(x, experts(format, kExpertWidth, kWidth), routing);
      const Value hidden = ops.binary(activation_in(model_), gate, up, 0.7F);
      const Value results =
          ops.grouped_matmul(hidden, experts(format, kWidth, kExpertWidth), routing, FloatType::Bf16);
      // A value on the edge between two codes may round either way, and E4M3's are an eighth apart.
      check(format.format.describe() + " expert", ops.moe_sum(results, routing), on_fp8 ? 1e-1 : 1e-2);
    }
  }

  // The checks above have f32 inputs. This one passes a back end's own type through its fused row kernels and
  // its attention, and rounds a dozen times on the way.
  void check_rounded_layer() {
    constexpr op::AttentionSpec kSpec{2, 1, kInstructionWidth, 0.1F};
    const auto project = [&](Value input, int outputs) {
      return ops.matmul(input, weight({.format = {Encoding::Bf16}}, outputs, ops[input].width));
    };
    const Value angles = ops.rope_angles(metadata().positions, values(kSpec.head_dim / 2), 1);
    const Value x = project(float_input(kWidth), kInstructionWidth);
    const auto rotated = [&](int heads) {
      return ops.rope(ops.rms_norm(project(x, heads * kSpec.head_dim), values(kSpec.head_dim), 1e-6F),
                      angles);
    };
    const Value queries = rotated(kSpec.query_heads);
    const Value keys = rotated(kSpec.kv_heads);
    const Value cache = ops.cache_write(keys, project(x, kSpec.head_dim), metadata(), kSpec, FloatType::Bf16);
    const Value sum =
        ops.add(x, project(ops.attention(queries, cache, metadata(), kSpec), kInstructionWidth));
    check("attention layer", ops.rms_norm(sum, values(kInstructionWidth), 1e-6F), 12 * kBf16Spacing / 2);
  }

  void check_elementwise_ops(Value x) {
    const Value y = float_input(kWidth);
    for (const UnaryDefinition& unary : kUnaryDefinitions)
      check(std::string(unary.name), ops.unary(unary.kind, x, 0.7F), 1e-5);
    for (const BinaryDefinition& binary : kBinaryDefinitions)
      check(std::string(binary.name), ops.binary(binary.kind, x, y, 0.7F), 1e-5);
    check("one-column multiply", ops.binary(BinaryKind::Multiply, x, float_input(1)), 1e-5);
  }

  const Program& model_;
  const double attention_tolerance_;
  const double fp8_sum_error_;
};

}  // namespace

void self_test(Backend& backend, const Program& program) {
  ModelChecks(program, backend).compare(backend, *make_reference_backend());
}

std::vector<float> migrating_expert_results(Backend& backend, const Program& program) {
  SelfTestProblem problem(CacheType::Bf16);
  ProgramBuilder& ops = problem.ops;
  Program experts;
  for (const Op& op : program.graphs | std::views::join) {
    const std::vector<Weight> weights = weights_of(op);
    if (!weights.empty() && can_migrate(weights.front()) && program.is_expert_op(op))
      experts.graphs.push_back({op});
  }
  for (const WeightInfo& format : formats_in(experts)) {
    // The activations are compared by themselves too, since their quantization would hide a last bit.
    for (const bool goes_down : {false, true}) {
      const Routing routing = ops.route(problem.float_input(1), 1, {});
      const auto project = [&](Value input, std::optional<FloatType> type) {
        return ops.grouped_matmul(input, {problem.weight(format, kWideWidth, kWideWidth)}, routing, type);
      };
      const Value x = problem.float_input(kWideWidth);
      const Value gate = project(x, {});
      const Value hidden = ops.binary(activation_in(program), gate, project(x, {}), 0.7F);
      const Value sum =
          ops.moe_sum(goes_down ? project(hidden, FloatType::F32) : hidden, routing, FloatType::F32);
      problem.check("expert", sum, 0);
    }
  }
  return problem.results(backend);
}

std::vector<float> self_test_results(Backend& backend, const Program& program) {
  return ModelChecks(program, backend).results(backend);
}

}  // namespace moesaic
