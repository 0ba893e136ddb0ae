#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "program/backend.h"
#include "program/builder.h"
#include "program/caches.h"

namespace moesaic::test {

// An Output holds the bytes of a buffer's rows.
struct Output {
  Buffer buffer;
  std::vector<std::vector<std::byte>> rows;

  template <typename T>
  T at(std::size_t row, std::size_t index = 0) const {
    T value;
    std::memcpy(&value, &rows.at(row).at(index * sizeof value), sizeof value);
    return value;
  }
};

struct Setting {
  int threads = 1;
  WeightLayout layout = WeightLayout::Tiled;
  bool fuse = true;
  LaunchMode launch_mode = LaunchMode::Replay;
};

// This says what a back end's attention multiplies, unless the KV cache is f32.
enum class AttentionRounding {
  None,
  ToCacheType,  // queries and softmax weights take the cache's 16-bit type
  ToBf16,       // these, and keys and values, are bf16
  ToInt16,      // they are scaled integers, which must be no less precise than bf16
};

// A Candidate is a back end for the suite to test.
struct Candidate {
  std::string name;
  std::function<std::unique_ptr<Backend>(int threads, LaunchMode)> make;
  std::string absence;  // why it cannot run here, if it cannot
  bool runs_any_head_size = true;
  AttentionRounding attention_rounding = AttentionRounding::None;

  friend std::ostream& operator<<(std::ostream& out, const Candidate& candidate) {
    return out << candidate.name;
  }
};

// Each test program that links the suite defines this.
std::vector<Candidate> candidates();

template <typename Named>
std::string name_of_case(const testing::TestParamInfo<Named>& test) {
  std::string name(test.param.name);
  std::ranges::replace(name, '-', '_');
  return name;
}

struct Token {
  int sequence, position;
};

// Returns the tokens of whole sequences, one sequence after another.
std::vector<Token> tokens_of(const std::vector<int>& lengths);

// A Problem is a program of one graph with its inputs, to be run on several back ends.
class Problem {
 public:
  explicit Problem(int tokens, std::uint32_t seed = 1);

  ProgramBuilder ops;
  RowCounts counts;
  std::mt19937 random;
  std::optional<CacheType> cache_type;  // instead of the recorded one

  int between(int min, int max) { return std::uniform_int_distribution<int>(min, max)(random); }
  std::vector<float> uniform(int count, float bound = 1);
  // Returns an input of random values within +-bound.
  Value floats(int width, float bound = 1);
  // `values` holds the rows one after another.
  template <typename T>
  Value input(RowFormat format, int width, const std::vector<T>& values,
              RowDomain domain = RowDomain::Tokens) {
    const Value value = ops.input("input", domain, format, width);
    const auto bytes = std::as_bytes(std::span(values));
    inputs_[value].assign(bytes.begin(), bytes.end());
    return value;
  }
  Weight weight(WeightInfo format, int rows, int columns);
  // Puts the sequences on shuffled KV blocks. There is a token for each row.
  AttentionMetadata place(const std::vector<Token>& tokens);

  // Each of these methods launches the graph twice, so that state left by the first launch would show.
  Output on_reference(Value result, WeightLayout layout = WeightLayout::Tiled) const;
  Output on(const Candidate& candidate, Value result, const Setting& setting = {}) const;
  // Gives the back end one token at a time.
  Output row_by_row(const Candidate& candidate, Value result) const;
  // Gives it these numbers of tokens, one after another.
  Output in_steps(const Candidate& candidate, Value result, const std::vector<int>& steps) const;
  // Compiles and loads the program, and writes its inputs.
  std::unique_ptr<Executable> load(Backend& backend, Value result, const Setting& setting) const;

 private:
  void write_inputs(Executable& executable, int first_token, const RowCounts& step) const;
  Output run(Backend& backend, Value result, const Setting& setting, const std::vector<int>& steps) const;

  std::map<Value, std::vector<std::byte>> inputs_;
};

// Returns every way in which a checkpoint can pair weights and activations, without a shape.
std::vector<WeightInfo> every_format();
std::string describe(const WeightInfo& format);

// Returns the tolerance of one matmul, whose products are exact and whose sums are rounded.
double sum_rounding(const Candidate& candidate, const WeightInfo& format);

std::vector<float> rounded_to(FloatType type, std::vector<float> values);

// Returns values that lie at or just beside the midpoint of two bf16 or f16 values, and others that narrow
// badly.
std::vector<float> halfway_values();

// Returns the largest difference between the f32 values, as a fraction of the largest expected magnitude.
double distance(const Output& actual, const Output& expected);
// Checks that each f32 is within `fraction` of the largest expected magnitude.
testing::AssertionResult close(const Output& actual, const Output& expected, double fraction);
testing::AssertionResult same_bits(const Output& actual, const Output& expected);

class EveryBackend : public testing::TestWithParam<Candidate> {
 protected:
  void SetUp() override;
};

}  // namespace moesaic::test
