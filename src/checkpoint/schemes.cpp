#include "checkpoint/schemes.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "quant/int8.h"

namespace moesaic {
namespace {

class Int8Weight final : public WeightSource {
 public:
  Int8Weight(WeightInfo description, Weight floats)
      : WeightSource(std::move(description)), floats_(std::move(floats)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    WeightBlock stored;
    stored.read(*floats_, first_row, row_count);
    std::ranges::copy(stored.bias, to.bias);
    std::vector<float> values(info().columns);
    for (int row = 0; row < row_count; ++row) {
      stored.dequantize(floats_->info(), row, values.data());
      to.scales[row] =
          int8::quantize(values, reinterpret_cast<std::int8_t*>(to.elements) + row * values.size());
      if (!std::isfinite(to.scales[row])) fail("tensor {} holds NaN or infinity", info().name);
    }
  }

 private:
  Weight floats_;
};

}  // namespace

std::optional<Scheme> find_scheme(std::string_view name) {
  return name == "w8a8" ? std::optional(Scheme{"w8a8"}) : std::nullopt;
}

std::string scheme_names() { return "w8a8"; }

Weight apply_scheme(const Scheme& /*scheme*/, Weight floats, MatrixRole role) {
  if (role != MatrixRole::Dense && role != MatrixRole::Expert) return floats;
  WeightInfo info = floats->info();
  info.format = {.encoding = Encoding::Int8, .scales = ScaleType::F32};
  info.activations = kInt8PerToken;
  return std::make_shared<Int8Weight>(std::move(info), std::move(floats));
}

}  // namespace moesaic
