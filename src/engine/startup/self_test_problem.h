#pragma once

#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "program/backend.h"
#include "program/builder.h"
#include "quant/kv_cache.h"

namespace moesaic {

// This is a program over one short sequence, with its inputs and the results that the self-test checks.
class SelfTestProblem {
 public:
  static constexpr int kTokens = 37;
  // Rounding to bf16 moves a value by up to half of this fraction of itself.
  static constexpr double kBf16Spacing = 0x1p-7;

  explicit SelfTestProblem(CacheType cache_type);

  ProgramBuilder ops;

  const AttentionMetadata& metadata() const { return metadata_; }
  Value state_updates();
  // Returns random numbers within +-1.
  std::vector<float> values(int count);
  // `numbers` holds the rows one after another.
  Value input(std::vector<float> numbers);
  Value float_input(int width) { return input(values(kTokens * width)); }
  Weight weight(WeightInfo format, int rows, int columns);
  // The tolerance is a fraction of the largest expected value. A back end may round the result beyond that.
  void check(std::string name, Value value, double tolerance);

  // Throws an Error that names the first check that fails.
  void compare(Backend& backend, Backend& reference) const;
  std::vector<float> results(Backend& backend) const;

 private:
  struct Check {
    std::string name;
    Value value;
    double tolerance;
  };

  std::unique_ptr<Executable> run(Backend& backend) const;
  std::vector<float> read(Executable& executable, FloatType activations, Value value) const;

  const CacheType cache_type_;
  std::mt19937 random_;
  AttentionMetadata metadata_{};
  std::optional<Value> updates_;
  std::map<Value, std::vector<float>> inputs_;
  std::vector<Check> checks_;
};

}  // namespace moesaic
