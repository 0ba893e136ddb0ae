#include "program/builder.h"

#include <cstdint>

#include "core/error.h"
#include "program/sampling.h"

namespace moesaic {
namespace {

// The widest int8 product that cannot overflow an int32.
constexpr int kMaxInt8Columns = INT32_MAX / (128 * 128);

}  // namespace

ListId ProgramBuilder::begin_list() {
  program_.lists.emplace_back();
  quantized_.clear();
  return static_cast<ListId>(program_.lists.size() - 1);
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
  if (!float_type_of(info.encoding)) fail("tensor {} is quantized, but embeddings must be float", info.name);
  const Value output = scratch(info.name, program_[tokens].rows, RowFormat::F32, info.columns);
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

Value ProgramBuilder::scale(Value input, float factor) {
  check(is(input, RowFormat::F32), "scale", {input});
  const Value output = scratch_like("scale", input);
  record(op::Scale{input, output, factor});
  return output;
}

Value ProgramBuilder::add(Value left, Value right) {
  check(same_floats(left, right), "add", {left, right});
  const Value output = scratch_like("add", left);
  record(op::Add{left, right, output});
  return output;
}

Value ProgramBuilder::rms_norm(Value input, std::vector<float> weight, float epsilon) {
  check(is(input, RowFormat::F32) && !weight.empty() && program_[input].width % weight.size() == 0,
        fmt::format("rms_norm of width {}", weight.size()), {input});
  const Value output = scratch_like("rms_norm", input);
  record(op::RmsNorm{input, output, std::move(weight), epsilon});
  return output;
}

Value ProgramBuilder::quantize(Value input) {
  if (const auto known = quantized_.find(input); known != quantized_.end()) return known->second;
  check(is(input, RowFormat::F32) && program_[input].width <= kMaxInt8Columns, "quantize", {input});
  const Value output = scratch("quantize", program_[input].rows, RowFormat::Int8, program_[input].width);
  record(op::Quantize{input, output});
  return quantized_[input] = output;
}

Value ProgramBuilder::swiglu(Value gate, Value up) {
  check(same_floats(gate, up), "swiglu", {gate, up});
  const Value output = scratch_like("swiglu", gate);
  record(op::SwiGlu{gate, up, output});
  return output;
}

Value ProgramBuilder::matmul(Value input, Weight weight, std::vector<float> bias) {
  const WeightInfo& info = weight->info();
  check(bias.empty() || std::ssize(bias) == info.rows, fmt::format("matmul with {} biases", bias.size()),
        {input});
  const Value operand = operand_for(info, input);
  const Value output = scratch(info.name, program_[input].rows, RowFormat::F32, info.rows);
  record(op::Matmul{operand, output, {std::move(weight)}, std::move(bias), std::nullopt});
  return output;
}

Value ProgramBuilder::grouped_matmul(Value input, std::vector<Weight> experts, const Routing& routing,
                                     FloatType result) {
  const Rows pairs = program_[routing.source_rows].rows;
  check(program_[input].rows.domain == pairs.domain &&
            program_[routing.offsets].width == std::ssize(experts) + 1,
        fmt::format("grouped_matmul over {} experts", experts.size()), {input, routing.offsets});
  const WeightInfo& first = experts.front()->info();
  for (const Weight& expert : experts) {
    const WeightInfo& info = expert->info();
    if (info.encoding != first.encoding || info.rows != first.rows || info.columns != first.columns) {
      fail("tensor {} is {} [{}, {}], but {} is {} [{}, {}]; a layer's experts must be alike", info.name,
           name_of(info.encoding), info.rows, info.columns, first.name, name_of(first.encoding), first.rows,
           first.columns);
    }
  }
  op::Groups groups{routing.offsets};
  if (!program_[input].rows.by_expert) groups.source_rows = routing.source_rows;
  const Value operand = operand_for(first, input);
  const Value output = scratch(first.name, pairs, row_format(result), first.rows);
  record(op::Matmul{operand, output, std::move(experts), {}, groups});
  return output;
}

Routing ProgramBuilder::route(Value logits, int top_k, bool renormalize) {
  const Rows tokens = program_[logits].rows;
  const int expert_count = program_[logits].width;
  check(is(logits, RowFormat::F32) && top_k >= 1 && top_k <= expert_count,
        fmt::format("route to {} experts", top_k), {logits});
  const Routing routing{
      .experts = scratch("experts", tokens, RowFormat::I32, top_k),
      .weights = scratch("expert weights", tokens, RowFormat::F32, top_k),
      .offsets = scratch("expert offsets", {}, RowFormat::I32, expert_count + 1),
      .source_rows = scratch("source rows", {tokens.domain, top_k, true}, RowFormat::I32, 1),
      .pair_rows = scratch("pair rows", tokens, RowFormat::I32, top_k),
      .load =
          input("expert load", RowDomain::Single, RowFormat::Bytes, expert_count * int{sizeof(std::int64_t)}),
  };
  record(op::Route{logits, routing.experts, routing.weights, renormalize});
  record(op::GroupByExpert{routing.experts, routing.offsets, routing.source_rows, routing.pair_rows,
                           routing.load});
  return routing;
}

Value ProgramBuilder::combine(Value rows, const Routing& routing) {
  check(float_type_of(program_[rows].format) && program_[rows].rows == program_[routing.source_rows].rows,
        "combine", {rows, routing.source_rows});
  const Value output =
      scratch("combine", program_[routing.weights].rows, RowFormat::F32, program_[rows].width);
  record(op::Combine{rows, routing.pair_rows, routing.weights, output});
  return output;
}

Value ProgramBuilder::rope_angles(Value positions, std::vector<float> frequencies, float factor) {
  check(is(positions, RowFormat::I32) && !frequencies.empty(), "rope_angles", {positions});
  const Value output = scratch("rope_angles", program_[positions].rows, RowFormat::F32,
                               2 * static_cast<int>(frequencies.size()));
  record(op::RopeAngles{positions, output, std::move(frequencies), factor});
  return output;
}

Value ProgramBuilder::rope(Value input, Value angles) {
  check(is(input, RowFormat::F32) && program_[input].rows == program_[angles].rows &&
            program_[input].width % program_[angles].width == 0,
        "rope", {input, angles});
  const Value output = scratch_like("rope", input);
  record(op::Rope{input, angles, output});
  return output;
}

Value ProgramBuilder::store_kv(Value keys, Value values, const Placement& placement, op::HeadShape shape,
                               FloatType type) {
  check(same_floats(keys, values) && program_[keys].width == shape.kv_heads * shape.head_dim &&
            program_[keys].rows == program_[placement.slots].rows && size_of(type) == 2,
        fmt::format("store_kv of {} heads of {} as {}", shape.kv_heads, shape.head_dim, name_of(type)),
        {keys, values, placement.slots});
  const int page_width = 2 * kPageTokens * shape.kv_heads * shape.padded_dim();
  const Value cache =
      program_.add({"kv cache", {RowDomain::Pages}, row_format(type), page_width, BufferRole::Cache});
  record(op::StoreKv{keys, values, placement.slots, cache, shape});
  return cache;
}

Value ProgramBuilder::attention(Value queries, Value cache, const Placement& placement, op::HeadShape shape,
                                float scale) {
  check(is(queries, RowFormat::F32) && program_[queries].width == shape.query_heads * shape.head_dim &&
            shape.query_heads % shape.kv_heads == 0 && program_[cache].role == BufferRole::Cache,
        fmt::format("attention of {} heads on {}", shape.query_heads, shape.kv_heads), {queries, cache});
  const Value output = scratch_like("attention", queries);
  record(op::Attention{queries, placement.positions, placement.sequences, placement.page_table, cache, output,
                       shape, scale});
  return output;
}

Value ProgramBuilder::sample(Value logits, Value requests) {
  check(is(logits, RowFormat::F32) && program_[requests].width == sizeof(SampleRequest) &&
            program_[logits].rows == program_[requests].rows,
        "sample", {logits, requests});
  const Value output = scratch("sample", program_[logits].rows, RowFormat::Bytes, sizeof(SampledToken));
  record(op::Sample{logits, requests, output});
  return output;
}

Value ProgramBuilder::scratch(std::string name, Rows rows, RowFormat format, int width) {
  return program_.add({std::move(name), rows, format, width});
}

Value ProgramBuilder::scratch_like(std::string name, Value model) {
  return scratch(std::move(name), program_[model].rows, program_[model].format, program_[model].width);
}

Value ProgramBuilder::operand_for(const WeightInfo& weight, Value input) {
  check(is(input, RowFormat::F32) && program_[input].width == weight.columns,
        fmt::format("matmul by {} [{}, {}]", weight.name, weight.rows, weight.columns), {input});
  return weight.encoding == Encoding::Int8 ? quantize(input) : input;
}

void ProgramBuilder::check(bool valid, std::string_view op, std::initializer_list<Value> operands) const {
  if (valid) return;
  std::string list;
  for (const Value operand : operands) list += (list.empty() ? "" : ", ") + program_[operand].describe();
  fail("{} cannot take {}", op, list);
}

bool ProgramBuilder::same_floats(Value left, Value right) const {
  return is(left, RowFormat::F32) && is(right, RowFormat::F32) &&
         program_[left].rows == program_[right].rows && program_[left].width == program_[right].width;
}

}  // namespace moesaic
