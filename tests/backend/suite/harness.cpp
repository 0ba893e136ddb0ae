#include "backend/suite/harness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/reference_backend.h"
#include "program/weights/random_weight.h"

namespace moesaic::test {

std::vector<Token> tokens_of(const std::vector<int>& lengths) {
  std::vector<Token> tokens;
  for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
    for (int position = 0; position < lengths[sequence]; ++position) tokens.push_back({sequence, position});
  }
  return tokens;
}

Problem::Problem(int tokens, std::uint32_t seed) : random(seed) {
  counts[RowDomain::Tokens] = tokens;
  ops.begin_graph();
}

std::vector<float> Problem::uniform(int count, float bound) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-bound, bound)(random);
  return values;
}

Value Problem::floats(int width, float bound) {
  return input(RowFormat::F32, width, uniform(counts[RowDomain::Tokens] * width, bound));
}

Weight Problem::weight(WeightInfo format, int rows, int columns) {
  format.rows = rows;
  format.columns = columns;
  return random_weight(std::move(format), random());
}

AttentionMetadata Problem::place(const std::vector<Token>& tokens) {
  const int width = kv_blocks_for(std::ranges::max(tokens, {}, &Token::position).position + 1);
  counts[RowDomain::Sequences] = std::ranges::max(tokens, {}, &Token::sequence).sequence + 1;
  counts[RowDomain::KvBlocks] = counts[RowDomain::WindowBlocks] = counts[RowDomain::Sequences] * width;
  std::vector<std::int32_t> kv_blocks(counts[RowDomain::KvBlocks]);
  std::iota(kv_blocks.begin(), kv_blocks.end(), 0);
  std::ranges::shuffle(kv_blocks, random);

  std::vector<std::int32_t> positions, sequences, slots;
  for (const auto [sequence, position] : tokens) {
    positions.push_back(position);
    sequences.push_back(sequence);
    slots.push_back(kv_blocks[sequence * width + position / kKvBlockSize] * kKvBlockSize +
                    position % kKvBlockSize);
  }
  return {input(RowFormat::I32, 1, positions), input(RowFormat::I32, 1, sequences),
          input(RowFormat::I32, 1, slots), input(RowFormat::I32, width, kv_blocks, RowDomain::Sequences)};
}

Output Problem::on_reference(Value result, WeightLayout layout) const {
  return run(*make_reference_backend(), result, {.layout = layout, .fuse = false},
             {counts[RowDomain::Tokens]});
}

Output Problem::on(const Candidate& candidate, Value result, const Setting& setting) const {
  return run(*candidate.make(setting.threads, setting.launch_mode), result, setting,
             {counts[RowDomain::Tokens]});
}

Output Problem::row_by_row(const Candidate& candidate, Value result) const {
  return in_steps(candidate, result, std::vector(counts[RowDomain::Tokens], 1));
}

Output Problem::in_steps(const Candidate& candidate, Value result, const std::vector<int>& steps) const {
  return run(*candidate.make(1, LaunchMode::Replay), result, {}, steps);
}

std::unique_ptr<Executable> Problem::load(Backend& backend, Value result, const Setting& setting) const {
  ProgramBuilder copy = ops;
  copy.share(result);
  Program program = std::move(copy).finish();
  if (cache_type) set_cache_type(program, *cache_type);
  std::unique_ptr<Executable> executable =
      backend.compile(std::move(program), counts, {setting.layout, setting.fuse}).load();
  write_inputs(*executable, 0, counts);
  return executable;
}

void Problem::write_inputs(Executable& executable, int first_token, const RowCounts& step) const {
  for (const auto& [value, bytes] : inputs_) {
    const Buffer& buffer = ops[value];
    const int skipped = buffer.rows.domain == RowDomain::Tokens ? first_token : 0;
    for (int row = 0; row < buffer.rows.count(step) && buffer.width > 0; ++row) {
      std::memcpy(executable.view(value).row(row), &bytes.at((skipped + row) * buffer.row_bytes()),
                  buffer.row_bytes());
    }
  }
}

Output Problem::run(Backend& backend, Value result, const Setting& setting,
                    const std::vector<int>& steps) const {
  const std::unique_ptr<Executable> executable = load(backend, result, setting);
  Output output{ops[result]};
  RowCounts step = counts;
  for (int first = 0; const int tokens : steps) {
    step[RowDomain::Tokens] = tokens;
    if (first > 0) write_inputs(*executable, first, step);
    executable->launch(GraphId{}, step);
    if (first == 0) executable->launch(GraphId{}, step);
    for (int row = 0; row < output.buffer.rows.count(step); ++row) {
      const std::byte* start = executable->view(result).row(row);
      output.rows.emplace_back(start, start + output.buffer.row_bytes());
    }
    first += tokens;
  }
  return output;
}

std::vector<WeightInfo> every_format() {
  using enum Encoding;
  using Scales = ScaleType;
  using Type = ActivationFormat::Type;
  using Scaling = ActivationFormat::Scaling;
  const ActivationFormat floats{};
  const ActivationFormat mx{Type::E4M3, Scaling::Mx, 32};
  const ActivationFormat int8_static{Type::Int8, Scaling::Static, 0, 1.0F / 160, -3};
  const auto format = [](WeightFormat weights, ActivationFormat activations, bool bias = false) {
    return WeightInfo{.format = weights, .activations = activations, .has_bias = bias};
  };
  return {
      format({F32}, floats),
      format({Bf16}, floats, true),
      format({F16}, floats),
      format({Int8, Scales::F32}, kInt8PerToken),
      format({Int8, Scales::F32}, int8_static, true),
      format({Int8, Scales::Bf16, Scales::I8, 32}, kInt8PerToken),
      format({Int8, Scales::F32, Scales::F32}, floats),
      format({Int4, Scales::F32}, kInt8PerToken),
      format({Int4, Scales::F32, Scales::None, 24}, int8_static),
      format({Int4, Scales::F16, Scales::I8, 16}, floats),
      format({Int4, Scales::Bf16, Scales::None, 128}, floats),
      format({E4M3, Scales::F32}, {Type::E4M3}),
      format({E4M3, Scales::F32}, {Type::E4M3, Scaling::Static, 0, 1.0F / 512}),
      format({E4M3, Scales::F32, Scales::None, 128}, {Type::E4M3, Scaling::Dynamic, 128}),
      format({E4M3, Scales::E8M0, Scales::None, 32}, mx),
      format({E5M2, Scales::E8M0, Scales::None, 32}, mx),
      format({E2M1, Scales::E8M0, Scales::None, 32}, mx),
      format({E2M1, Scales::E8M0, Scales::None, 32}, floats),
      format({Int8, Scales::Bf16}, {.type = Type::Int8, .int8_divisor = 127.5F}),
      format({E4M3, Scales::E8M0, Scales::None, 32}, {Type::E4M3, Scaling::Mx, 32, 1, 0, kEvenExponent}),
      format({E4M3, Scales::F32, Scales::None, 128}, {Type::E4M3, Scaling::Mx, 128, 1, 0, kUe8m0Exponent}),
      format({E2M1, Scales::E8M0, Scales::None, 32},
             {.type = Type::E4M3, .scaling = Scaling::Mx, .group = 32, .e2m1 = true}),
  };
}

std::string describe(const WeightInfo& format) {
  return format.format.describe() + " on " + format.activations.describe();
}

double sum_rounding(const Candidate& candidate, const WeightInfo& format) {
  const bool on_fp8 = format.activations.type == ActivationFormat::Type::E4M3;
  return 1e-5 + (on_fp8 ? candidate.make(1, LaunchMode::Replay)->fp8_sum_error() : 0);
}

std::vector<float> rounded_to(FloatType type, std::vector<float> values) {
  for (float& value : values) {
    std::byte narrow[sizeof value];
    store_float(type, value, narrow);
    value = load_float(type, narrow);
  }
  return values;
}

std::vector<float> halfway_values() {
  return {0.0F,          -0.0F,
          1 + 0x1p-8F,   1 + 0x3p-8F,
          -1 - 0x1p-8F,  1 + 0x1p-8F + 0x1p-23F,
          1 + 0x1p-11F,  1 + 0x3p-11F,
          -1 - 0x3p-11F, 1 + 0x1p-11F + 0x1p-23F,
          2 - 0x1p-23F,  0x1p-25F,
          0x3p-25F,      1e-7F};
}

double distance(const Output& actual, const Output& expected) {
  double largest = 0;
  double difference = 0;
  for (std::size_t row = 0; row < expected.rows.size(); ++row) {
    for (int i = 0; i < expected.buffer.width; ++i) {
      largest = std::max<double>(largest, std::abs(expected.at<float>(row, i)));
      difference =
          std::max<double>(difference, std::abs(actual.at<float>(row, i) - expected.at<float>(row, i)));
    }
  }
  return difference / largest;
}

testing::AssertionResult close(const Output& actual, const Output& expected, double fraction) {
  double largest = 0;
  for (std::size_t row = 0; row < expected.rows.size(); ++row) {
    for (int i = 0; i < expected.buffer.width; ++i)
      largest = std::max<double>(largest, std::abs(expected.at<float>(row, i)));
  }
  if (largest == 0)
    return testing::AssertionFailure() << "all expected values are zero, which proves nothing";
  for (std::size_t row = 0; row < expected.rows.size(); ++row) {
    for (int i = 0; i < expected.buffer.width; ++i) {
      if (std::abs(actual.at<float>(row, i) - expected.at<float>(row, i)) <= fraction * largest) continue;
      return testing::AssertionFailure()
             << "[" << row << ", " << i << "] is " << actual.at<float>(row, i) << ", not "
             << expected.at<float>(row, i) << "; the largest is " << largest;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_bits(const Output& actual, const Output& expected) {
  if (actual.rows == expected.rows) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "row "
                                     << std::ranges::mismatch(actual.rows, expected.rows).in1 -
                                            actual.rows.begin()
                                     << " of " << actual.buffer.describe() << " differs";
}

void EveryBackend::SetUp() {
  if (!GetParam().absence.empty()) GTEST_SKIP() << GetParam().absence;
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryBackend, testing::ValuesIn(candidates()), name_of_case<Candidate>);

}  // namespace moesaic::test
