#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/weights/random_weight.h"

namespace moesaic::test {

inline constexpr op::AttentionSpec kHeads{.query_heads = 2, .kv_heads = 2, .head_dim = 4};
inline constexpr int kWidth = 8;
inline constexpr int kExperts = 3;
inline constexpr int kTokens = 9;
inline constexpr std::array kOutputRows{2, 3, 8};
inline constexpr WeightFormat kInt8{.encoding = Encoding::Int8, .scales = ScaleType::F32};

inline auto fails_with(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

inline RowCounts step_counts() {
  RowCounts counts;
  counts[RowDomain::Tokens] = kTokens;
  counts[RowDomain::Outputs] = kOutputRows.size();
  counts[RowDomain::Sequences] = counts[RowDomain::KvBlocks] = counts[RowDomain::StateSlots] = 1;
  return counts;
}

template <typename Kind>
std::vector<Kind> all(const Program& program) {
  std::vector<Kind> found;
  for (const Op& op : program.graphs.front()) {
    if (const auto* match = std::get_if<Kind>(&op)) found.push_back(*match);
  }
  return found;
}

// A Sketch is a builder with the inputs of one sequence on one KV block, and the pieces of a decoder.
class Sketch : public ProgramBuilder {
 public:
  const GraphId graph = begin_graph();
  const Value x = input("x", RowDomain::Tokens, RowFormat::F32, kWidth);
  const Value positions = input("positions", RowDomain::Tokens, RowFormat::I32);
  const Value output_rows = input("output rows", RowDomain::Outputs, RowFormat::I32);
  const AttentionMetadata metadata{positions, input("sequences", RowDomain::Tokens, RowFormat::I32),
                                   positions, input("block table", RowDomain::Sequences, RowFormat::I32)};
  const Value updates = state_updates();

  Weight weight(WeightFormat format = kInt8, int rows = kWidth) {
    const ActivationFormat activations = format == kInt8 ? kInt8PerToken : ActivationFormat{};
    return random_weight({"w", format, rows, kWidth, activations}, ++seed_);
  }
  Value linear(Value y) { return matmul(y, weight()); }
  Value norm(Value y) { return rms_norm(y, std::vector(kWidth, 0.5F), 1e-6F); }
  Routing router(Value y) { return route(matmul(y, weight({}, kExperts)), 2, {.renormalize = true}); }
  Value grouped(Value y, const Routing& routing) {
    return grouped_matmul(y, {weight(), weight(), weight()}, routing);
  }
  Value experts(Value y, const Routing& routing) {
    const Value gate = grouped(y, routing);
    return moe_sum(grouped(swiglu(gate, grouped(y, routing)), routing), routing);
  }
  Value attend(Value queries, Value keys) {
    return attention(queries, cache_write(keys, keys, metadata, kHeads, FloatType::Bf16), metadata, kHeads);
  }
  Value convolve(Value y) { return causal_conv(y, updates, std::vector(std::size_t{3} * kWidth, 0.4F)); }
  Value recur(Value qkv, Value gates) {
    const Value read =
        delta_rule(qkv, slice(gates, 0, 2), slice(gates, 2, 2), updates, {1, 2, 2, 2}, {1, 2}, {0, 1});
    return concat(read, slice(qkv, 1, 4));
  }
  Value keep_outputs(Value y) { return share(gather_rows(output_rows, y)); }

  Program program() const { return ProgramBuilder(*this).finish(); }

  // Returns the bytes of every shared buffer of floats, after one step on the reference back end.
  std::vector<std::string> results(const Program& program,
                                   std::unique_ptr<Backend> backend = make_reference_backend()) const {
    const auto executable = backend->compile(program, step_counts(), {WeightLayout::Plain}).load();
    for (int row = 0; row < kTokens; ++row) {
      *executable->view(positions).row<int>(row) = row;
      for (int column = 0; column < kWidth; ++column) {
        executable->view(x).row<float>(row)[column] = std::sin(static_cast<float>(row * kWidth + column));
      }
    }
    for (std::size_t i = 0; i < kOutputRows.size(); ++i)
      *executable->view(output_rows).row<int>(i) = kOutputRows[i];
    *executable->view(updates).row<StateUpdate>(0) = {
        .rows = kTokens, .store_count = 1, .stores = {{{kTokens, 0}}}};
    executable->launch(graph, step_counts());

    std::vector<std::string> rows;
    for (int id = 0; id < std::ssize(program.buffers); ++id) {
      const Buffer& buffer = program.buffers[id];
      const bool floats = buffer.format == RowFormat::Float || float_type_of(buffer.format);
      if (buffer.role != BufferRole::Shared || !floats) continue;
      for (int row = 0; row < buffer.rows.count(step_counts()); ++row) {
        rows.emplace_back(executable->view(BufferId{id}).row<char>(row), buffer.row_bytes());
      }
    }
    return rows;
  }

 private:
  std::uint32_t seed_ = 0;
};

// Records ops that read any earlier values, some of which are shared, and then a gather of the outputs.
inline Sketch random_sketch(int seed) {
  std::mt19937 random(seed);
  Sketch s;
  std::vector<Value> values{s.x};
  std::vector<Routing> routings{s.router(s.x)};
  const auto recent = [&] { return values[values.size() - 1 - random() % std::min(values.size(), 4UL)]; };
  for (int step = 0; step < 16; ++step) {
    const Value a = recent();
    const Value b = recent();
    switch (random() % 15) {
      case 0: values.push_back(s.add(a, b)); break;
      case 1: values.push_back(s.scale(a, 0.5F)); break;
      case 2: values.push_back(s.norm(a)); break;
      case 3: values.push_back(s.norm(s.swiglu(a, b))); break;
      case 4: values.push_back(s.linear(a)); break;
      case 5: values.push_back(s.rope(a, s.rope_angles(s.positions, {1, 0.1F}, 1))); break;
      case 6: values.push_back(s.attend(a, b)); break;
      case 7: routings.push_back(s.router(a)); break;
      case 8: values.push_back(s.norm(s.experts(a, routings.back()))); break;
      case 9: s.keep_outputs(a); break;
      case 10: {
        const Routing& routing = routings.back();
        values.push_back(s.moe_sum(s.grouped(s.scale(s.grouped(a, routing), 0.5F), routing), routing));
        break;
      }
      case 11: values.push_back(s.convolve(a)); break;
      case 12: values.push_back(s.recur(a, b)); break;
      case 13: values.push_back(s.binary(BinaryKind::Multiply, a, s.slice(b, 3, 1))); break;
      default: s.share(a);
    }
  }
  s.keep_outputs(values.back());
  return s;
}

}  // namespace moesaic::test
