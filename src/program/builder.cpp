#include "program/builder.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "core/arithmetic.h"
#include "core/error.h"
#include "program/caches.h"
#include "program/sampling.h"

namespace moesaic {
namespace {

// An int8 product with no more columns than this cannot overflow an int32.
constexpr int kMaxInt8Columns = INT32_MAX / (128 * 128);

void check_format(const WeightInfo& weight) {
  const WeightFormat& format = weight.format;
  if (format.group % kInt8RowPadding != 0) {
    fail("tensor {} has groups of {}, which is not a multiple of {}", weight.name, format.group,
         kInt8RowPadding);
  }
  const bool int8_input = weight.activations.type == ActivationFormat::Type::Int8;
  if ((int8_input || format.zeros != ScaleType::None) && !is_integer(format.encoding)) {
    fail("tensor {}: {} weights with {} activations are not supported", weight.name, format.describe(),
         weight.activations.describe());
  }
  if (int8_input && weight.columns > kMaxInt8Columns)
    fail("tensor {} has over {} inputs", weight.name, kMaxInt8Columns);
}

// The experts of a layer may differ only in their static scales and their order of inputs.
void check_alike(const WeightInfo& expert, const WeightInfo& first) {
  const auto describe = [](const WeightInfo& weight) {
    return fmt::format("{} [{}, {}] on {} activations", weight.format.describe(), weight.rows, weight.columns,
                       weight.activations.describe());
  };
  if (expert.format != first.format || describe(expert) != describe(first)) {
    fail("tensor {} is {}, but {} is {}; a layer's experts must be alike", expert.name, describe(expert),
         first.name, describe(first));
  }
}

bool can_route(const op::RoutingRule& rule, int top_k, int experts) {
  const bool biased = rule.scoring != op::RoutingRule::Scoring::Softmax && std::ssize(rule.bias) == experts;
  if (!biased && (!rule.bias.empty() || rule.groups != 1)) return false;
  if (rule.groups_kept < 1 || rule.groups_kept > rule.groups || experts % rule.groups != 0) return false;
  const int group_size = experts / rule.groups;
  return top_k >= 1 && top_k <= rule.groups_kept * group_size && (rule.groups == 1 || group_size >= 2);
}

RowFormat result_format(std::optional<FloatType> type) { return type ? row_format(*type) : RowFormat::Float; }

// Leaves one setting if all are the same.
template <typename Setting>
void merge_if_equal(std::vector<Setting>& settings) {
  if (std::ranges::count(settings, settings.front()) == std::ssize(settings)) settings.resize(1);
}

}  // namespace

GraphId ProgramBuilder::begin_graph() {
  program_.graphs.emplace_back();
  prepared_.clear();
  return static_cast<GraphId>(program_.graphs.size() - 1);
}

Value ProgramBuilder::input(std::string name, RowDomain domain, RowFormat format, int width) {
  return share(scratch(std::move(name), {domain}, format, width));
}

Value ProgramBuilder::share(Value value) {
  program_[value].role = BufferRole::Shared;
  return value;
}

Value ProgramBuilder::embed(Value tokens, Weight table) {
  check(is(tokens, RowFormat::I32), "embed", {tokens});
  const WeightInfo& info = table->info();
  if (!float_type_of(info.format.encoding))
    fail("tensor {} is quantized, but embeddings must be float", info.name);
  const Value output = scratch(info.name, program_[tokens].rows, RowFormat::Float, info.columns);
  record(op::Embed{tokens, output, std::move(table)});
  return output;
}

Value ProgramBuilder::gather_rows(Value indices, Value input) {
  check(is(indices, RowFormat::I32), "gather_rows", {indices, input});
  const Value output = scratch_like("gather_rows", input);
  program_[output].rows = program_[indices].rows;
  record(op::GatherRows{indices, input, output});
  return output;
}

void ProgramBuilder::gather_rows_into(Value indices, Value input, Value output) {
  const Buffer& target = program_[output];
  check(is(indices, RowFormat::I32) && target.role == BufferRole::Shared &&
            target.rows == program_[indices].rows && is(input, target.format) &&
            program_[input].width == target.width,
        "gather_rows_into", {indices, input, output});
  record(op::GatherRows{indices, input, output});
}

Value ProgramBuilder::unary(UnaryKind kind, Value input, float parameter) {
  const std::string name(definition_of(kind).name);
  check(is_float(input), name, {input});
  const Value output = scratch_like(name, input);
  record(op::Unary{input, output, kind, parameter});
  return output;
}

Value ProgramBuilder::binary(BinaryKind kind, Value left, Value right, float parameter) {
  const std::string name(definition_of(kind).name);
  const int right_width = program_[right].width == 1 ? 1 : program_[left].width;
  check(is_float(left) && is_float(right, program_[left].rows, right_width), name, {left, right});
  if (kind != BinaryKind::Add && kind != BinaryKind::Multiply && products_.contains(left) &&
      products_.contains(right))
    program_[left].format = program_[right].format = RowFormat::F32;
  const Value output = scratch_like(name, left);
  record(op::Binary{left, right, output, kind, parameter});
  return output;
}

Value ProgramBuilder::slice(Value input, int first, int count) {
  check(is_float(input) && first >= 0 && count >= 0 && first + count <= program_[input].width,
        fmt::format("slice of {} columns from {}", count, first), {input});
  if (count == program_[input].width) return input;
  const Value output = scratch("slice", program_[input].rows, program_[input].format, count);
  record(op::Slice{input, output, first});
  return output;
}

Value ProgramBuilder::concat(Value left, Value right) {
  check(is_float(left) && is_float(right) && program_[left].rows == program_[right].rows, "concat",
        {left, right});
  const Value output =
      scratch("concat", program_[left].rows, RowFormat::Float, program_[left].width + program_[right].width);
  record(op::Concat{left, right, output});
  return output;
}

Value ProgramBuilder::rms_norm(Value input, std::vector<float> weight, float epsilon,
                               std::vector<float> bias) {
  const int length = static_cast<int>(weight.size());
  return norm({input, {}, std::move(weight), std::move(bias), epsilon, length}, "rms_norm");
}

Value ProgramBuilder::grouped_rms_norm(Value input, int length, std::vector<float> weight, float epsilon) {
  return norm({input, {}, std::move(weight), {}, epsilon, length}, "rms_norm");
}

Value ProgramBuilder::layer_norm(Value input, std::vector<float> weight, float epsilon,
                                 std::vector<float> bias) {
  const int length = static_cast<int>(weight.size());
  return norm({input, {}, std::move(weight), std::move(bias), epsilon, length, true}, "layer_norm");
}

Value ProgramBuilder::norm(op::RmsNorm op, std::string name) {
  check(is_float(op.input) && op.length > 0 && !op.weight.empty() && op.weight.size() % op.length == 0 &&
            program_[op.input].width % op.weight.size() == 0 &&
            (op.bias.empty() || op.bias.size() == op.weight.size()),
        fmt::format("{} of width {}", name, op.length), {op.input});
  const Value output = op.output = scratch_like(std::move(name), op.input);
  record(std::move(op));
  return output;
}

Value ProgramBuilder::mix_streams(Value input, int stream_width, Value weights) {
  const int inputs = std::max(program_[input].width / std::max(stream_width, 1), 1);
  const int outputs = program_[weights].width / inputs;
  check(is_float(weights, program_[input].rows, inputs * outputs), "mix_streams", {input, weights});
  return mix(input, stream_width, weights, outputs);
}

Value ProgramBuilder::sum_streams(Value input, int stream_width, int streams) {
  return mix(input, stream_width, std::nullopt, streams);
}

Value ProgramBuilder::mix(Value input, int stream_width, std::optional<Value> weights, int streams) {
  const int width = program_[input].width;
  check(is_float(input) && stream_width > 0 && width > 0 && width % stream_width == 0 && streams > 0 &&
            std::max(streams, width / stream_width) <= op::StreamGates::kMaxStreams,
        fmt::format("mix_streams into {} of width {}", streams, stream_width), {input});
  const Value output = scratch("mix_streams", program_[input].rows, RowFormat::Float, streams * stream_width);
  record(op::MixStreams{input, output, weights, stream_width});
  return output;
}

Value ProgramBuilder::stream_gates(Value input, std::vector<float> scales, std::vector<float> biases,
                                   int streams, int iterations, float epsilon) {
  const int width = program_[input].width;
  check(is_float(input) && streams > 0 && streams <= op::StreamGates::kMaxStreams && iterations > 0 &&
            (width == streams || width == (2 + streams) * streams) && std::ssize(scales) == width &&
            std::ssize(biases) == width,
        fmt::format("stream_gates for {} streams", streams), {input});
  const Value output = scratch("stream_gates", program_[input].rows, RowFormat::F32, width);
  record(op::StreamGates{input, output, std::move(scales), std::move(biases), streams, iterations, epsilon});
  return output;
}

Value ProgramBuilder::matmul(Value input, Weight weight, std::optional<FloatType> result) {
  const Value operand = operand_for({weight}, input, nullptr);
  const Value output =
      scratch(weight->info().name, program_[input].rows, result_format(result), weight->info().rows);
  record(op::Matmul{operand, output, {std::move(weight)}, std::nullopt});
  products_.insert(output);
  return output;
}

Value ProgramBuilder::grouped_matmul(Value input, std::vector<Weight> experts, const Routing& routing,
                                     std::optional<FloatType> result) {
  const Rows pairs = program_[routing.source_rows].rows;
  const RowDomain domain = program_[input].rows.domain;
  check((domain == pairs.domain ||
         (domain == RowDomain::ReceivedTokens && pairs.domain == RowDomain::ReceivedPairs)) &&
            program_[routing.offsets].width == std::ssize(experts) + 1,
        fmt::format("grouped_matmul over {} experts", experts.size()), {input, routing.offsets});
  const WeightInfo& first = experts.front()->info();
  for (const Weight& expert : experts) check_alike(expert->info(), first);
  const Value operand = operand_for(experts, input, &routing);
  op::Groups groups{routing.offsets};
  if (!program_[operand].rows.by_expert) groups.source_rows = routing.source_rows;
  const Value output = scratch(first.name, pairs, result_format(result), first.rows);
  record(op::Matmul{operand, output, std::move(experts), groups});
  products_.insert(output);
  return output;
}

Value ProgramBuilder::head_matmul(Value input, std::vector<Weight> heads) {
  const WeightInfo& first = heads.front()->info();
  const int count = static_cast<int>(heads.size());
  for (const Weight& head : heads) check_alike(head->info(), first);
  check(is_float(input) && program_[input].width == count * first.columns &&
            float_type_of(first.format.encoding) && !first.has_bias,
        fmt::format("head_matmul by {} of {} {} [{}, {}]", count, first.name, first.format.describe(),
                    first.rows, first.columns),
        {input});
  const Value output = scratch(first.name, program_[input].rows, RowFormat::Float, count * first.rows);
  record(op::HeadMatmul{input, output, std::move(heads)});
  return output;
}

Routing ProgramBuilder::route(Value logits, int top_k, op::RoutingRule rule, std::optional<Value> choices) {
  const Rows tokens = program_[logits].rows;
  const int expert_count = program_[logits].width;
  check(is_float(logits) && can_route(rule, top_k, expert_count) &&
            (!choices ||
             (is_float(*choices, tokens, top_k) && rule.scoring != op::RoutingRule::Scoring::Softmax)),
        fmt::format("route to {} experts", top_k), {logits});
  if (choices) program_[*choices].format = RowFormat::F32;  // 16 bits would round the ids
  const Routing routing{
      .experts = scratch("experts", tokens, RowFormat::I32, top_k),
      .weights = scratch("expert weights", tokens, RowFormat::F32, top_k),
      .offsets = scratch("expert offsets", {}, RowFormat::I32, expert_count + 1),
      .source_rows = scratch("source rows", {tokens.domain, top_k, true}, RowFormat::I32, 1),
      .pair_rows = scratch("pair rows", tokens, RowFormat::I32, top_k),
      .load =
          input("expert load", RowDomain::Single, RowFormat::Bytes, expert_count * int{sizeof(std::int64_t)}),
  };
  record(op::Route{logits, routing.experts, routing.weights, std::move(rule), choices});
  record(op::GroupByExpert{routing.experts, routing.offsets, routing.source_rows, routing.pair_rows,
                           routing.load});
  return routing;
}

Value ProgramBuilder::moe_sum(Value rows, const Routing& routing, std::optional<FloatType> result) {
  check((is_float(rows) || float_type_of(program_[rows].format)) &&
            program_[rows].rows == program_[routing.source_rows].rows,
        "moe_sum", {rows, routing.source_rows});
  const Value output =
      scratch("moe_sum", program_[routing.weights].rows, result_format(result), program_[rows].width);
  record(op::MoeSum{rows, routing.pair_rows, routing.weights, output});
  return output;
}

Value ProgramBuilder::state_updates() {
  return input("state updates", RowDomain::Sequences, RowFormat::Bytes, sizeof(StateUpdate));
}

Value ProgramBuilder::causal_conv(Value input, Value updates, std::vector<float> weights) {
  const int channels = program_[input].width;
  check(is_float(input) && is(updates, RowFormat::Bytes) && channels > 0 && !weights.empty() &&
            weights.size() % channels == 0,
        fmt::format("causal_conv with {} weights", weights.size()), {input, updates});
  const int taps = static_cast<int>(weights.size()) / channels;
  const Value state = program_.add(conv_state_buffer(channels, taps, 1));
  const Value output = scratch("causal_conv", program_[input].rows, RowFormat::F32, channels);
  record(op::CausalConv{input, updates, state, output, taps, std::move(weights)});
  return output;
}

Value ProgramBuilder::delta_rule(Value qkv, Value a, Value b, Value updates, const op::DeltaRuleSpec& spec,
                                 std::vector<float> decay_rates, std::vector<float> dt_biases) {
  const Rows rows = program_[qkv].rows;
  const int heads = spec.value_heads;
  const int decays = heads * spec.decay_width();
  check(spec.key_heads > 0 && heads % spec.key_heads == 0 && is_float(qkv, rows, spec.input_width()) &&
            is_float(a, rows, decays) && (!spec.is_kda() || spec.key_heads == heads) &&
            is_float(b, rows, heads) && is(updates, RowFormat::Bytes) && std::ssize(decay_rates) == heads &&
            std::ssize(dt_biases) == decays,
        fmt::format("delta_rule of {} heads on {}", heads, spec.key_heads), {qkv, a, b, updates});
  const Value state = program_.add(delta_state_buffer(spec, 1));
  const Value output = scratch("delta_rule", rows, RowFormat::Float, heads * spec.value_dim);
  record(
      op::DeltaRule{qkv, a, b, updates, state, output, spec, std::move(decay_rates), std::move(dt_biases)});
  return output;
}

SampleInputs ProgramBuilder::sample_inputs(RowDomain domain, int vocabulary_size) {
  return {input("sample requests", domain, RowFormat::Bytes, sizeof(SampleRequest)),
          input("logit edits", domain, RowFormat::Bytes, vocabulary_size * int{sizeof(LogitEdit)}),
          input("token masks", domain, RowFormat::I32, ceil_div(vocabulary_size, 32))};
}

Value ProgramBuilder::sample(Value logits, const SampleInputs& inputs) {
  check(is_float(logits) && is(inputs.requests, RowFormat::Bytes) && is(inputs.edits, RowFormat::Bytes) &&
            program_[inputs.masks].width == ceil_div(program_[logits].width, 32) &&
            program_[logits].rows == program_[inputs.requests].rows,
        "sample", {logits, inputs.requests, inputs.masks});
  const Value output = scratch("sample", program_[logits].rows, RowFormat::Bytes, sizeof(SampledToken));
  record(op::Sample{logits, inputs.requests, inputs.edits, inputs.masks, output});
  return output;
}

Value ProgramBuilder::all_gather(Value input, op::AllGather::Group group, std::vector<int> starts) {
  check(is_float(input) && std::ranges::is_sorted(starts), "all_gather", {input});
  const Value output = scratch("all_gather", program_[input].rows, program_[input].format, starts.back());
  record(op::AllGather{input, output, group, std::move(starts)});
  return output;
}

ReceivedTokens ProgramBuilder::moe_dispatch(Value input, const Routing& routing,
                                            const std::vector<Weight>& readers, int held) {
  check(program_[input].rows == program_[routing.experts].rows, "moe_dispatch", {input, routing.experts});
  Preparation wanted = preparation_for(readers, input);
  const bool agreed = wanted.formats.size() == 1 && wanted.orders.size() == 1;
  op::MoeDispatch dispatch{.experts = routing.experts,
                           .input = agreed ? operand_for(readers, input, nullptr) : input,
                           .expert_count = program_[routing.offsets].width - 1};

  dispatch.output = wanted.input = scratch_like("received tokens", dispatch.input);
  program_[dispatch.output].rows = {RowDomain::ReceivedTokens};
  dispatch.offsets = scratch("received offsets", {}, RowFormat::I32, held + 1);
  dispatch.source_rows = scratch("received rows", {RowDomain::ReceivedPairs, 1, true}, RowFormat::I32, 1);
  if (agreed) prepared_.emplace_back(std::move(wanted), dispatch.output);
  record(dispatch);
  return {dispatch.output, {.offsets = dispatch.offsets, .source_rows = dispatch.source_rows}};
}

Value ProgramBuilder::moe_combine(std::optional<Value> results, const Routing& routing, FloatType type,
                                  int width, int columns) {
  const RowFormat format = row_format(type);
  const Value input =
      results ? *results : scratch("no results", {RowDomain::ReceivedPairs, 1, true}, format, 0);
  check(is(input, format) && program_[input].rows.domain == RowDomain::ReceivedPairs, "moe_combine", {input});
  const Value output = scratch("moe_combine", program_[routing.source_rows].rows, format, columns);
  record(op::MoeCombine{input, output, width});
  return output;
}

Value ProgramBuilder::scratch(std::string name, Rows rows, RowFormat format, int width) {
  return program_.add({std::move(name), rows, format, width});
}

Value ProgramBuilder::scratch_like(std::string name, Value model) {
  Buffer buffer = program_[model];
  buffer.name = std::move(name);
  buffer.role = BufferRole::Scratch;
  return program_.add(std::move(buffer));
}

void ProgramBuilder::record(Op op) {
  const Signature uses = signature(op);
  const auto is_result = [&](const Operand& operand) {
    return operand.access == Access::Write && program_[*operand.buffer].width > 0;
  };
  if (is_collective(op) || std::ranges::any_of(uses.operands, is_result))
    program_.graphs.back().push_back(std::move(op));
}

ProgramBuilder::Preparation ProgramBuilder::preparation_for(const std::vector<Weight>& weights, Value input) {
  Preparation wanted{input};
  for (const Weight& weight : weights) {
    const WeightInfo& info = weight->info();
    ActivationFormat& format = wanted.formats.emplace_back(info.activations);
    if (format.type == ActivationFormat::Type::Int8) format.group = info.format.group;
    wanted.orders.push_back(info.input_order);
  }
  merge_if_equal(wanted.formats);
  merge_if_equal(wanted.orders);
  return wanted;
}

Value ProgramBuilder::operand_for(const std::vector<Weight>& weights, Value input, const Routing* routing) {
  const WeightInfo& first = weights.front()->info();
  check_format(first);
  Preparation wanted = preparation_for(weights, input);
  const auto known = std::ranges::find(prepared_, wanted, &decltype(prepared_)::value_type::first);
  check((known != prepared_.end() || is_float(input)) && program_[input].width == first.columns,
        fmt::format("matmul by {} [{}, {}]", first.name, first.rows, first.columns), {input});
  if (known != prepared_.end()) return known->second;

  const Value result = prepare(wanted, routing);
  prepared_.emplace_back(std::move(wanted), result);
  return result;
}

Value ProgramBuilder::prepare(Preparation wanted, const Routing* routing) {
  const auto offsets_for = [&](const auto& settings) {
    return settings.size() > 1 ? std::optional(routing->offsets) : std::nullopt;
  };
  const std::optional<Value> order_offsets = offsets_for(wanted.orders);
  const std::optional<Value> format_offsets = offsets_for(wanted.formats);
  Value x = wanted.input;
  // Experts that disagree need their own copies of a token.
  if ((order_offsets || format_offsets) && !program_[x].rows.by_expert)
    x = gather_rows(routing->source_rows, x);

  if (order_offsets || !wanted.orders.front().empty()) {
    for (std::vector<std::int32_t>& order : wanted.orders) {
      if (!order.empty()) continue;
      order.resize(program_[x].width);
      std::iota(order.begin(), order.end(), 0);
    }
    const Value permuted = scratch_like("permute", x);
    record(op::Permute{std::exchange(x, permuted), permuted, std::move(wanted.orders), order_offsets});
  }

  const ActivationFormat format = wanted.formats.front();
  if (format.type == ActivationFormat::Type::Float) return x;
  const Value quantized = scratch_like("quantize", x);
  Buffer& codes = program_[quantized];
  codes.format = format.type == ActivationFormat::Type::Int8 ? RowFormat::Int8 : RowFormat::Fp8;
  codes.group = format.group;
  codes.e8m0_scales = format.scaling == ActivationFormat::Scaling::Mx;
  record(op::Quantize{x, quantized, std::move(wanted.formats), format_offsets});
  return quantized;
}

void ProgramBuilder::check(bool valid, std::string_view op, std::initializer_list<Value> operands) const {
  if (valid) return;
  std::string described;
  for (const Value operand : operands)
    described += (described.empty() ? "" : ", ") + program_[operand].describe();
  fail("{} cannot take {}", op, described);
}

// Rows that the model made 16-bit, which are the experts' outputs, do not count: only MoeSum and the ops that
// copy take them.
bool ProgramBuilder::is_float(Value value) const {
  return is(value, RowFormat::Float) || is(value, RowFormat::F32);
}

bool ProgramBuilder::is_float(Value value, Rows rows, int width) const {
  return is_float(value) && program_[value].rows == rows && program_[value].width == width;
}

}  // namespace moesaic
