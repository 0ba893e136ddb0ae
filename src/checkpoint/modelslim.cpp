#include "checkpoint/modelslim.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace moesaic {
namespace {

// A float tensor with a value for each row of a weight. One value may also serve a whole expert, or the whole
// weight: its shape, without trailing ones, is then a shorter prefix of the weight's.
class RowValues {
 public:
  RowValues(const Tensor& values, const Tensor& weight) : tensor_(values) {
    Shape shape = values.shape;
    while (!shape.empty() && shape.back() == 1) shape.pop_back();
    if (shape.size() >= weight.shape.size() ||
        !std::equal(shape.begin(), shape.end(), weight.shape.begin())) {
      values.reject(fmt::format("has shape {}, which is not one value for each row of {}",
                                to_string(values.shape), to_string(weight.shape)));
    }
    values.float_type();
    rows_per_value_ = weight.size() / weight.shape.back() / values.size();
  }

  const Tensor& tensor() const { return tensor_; }

  void read(std::size_t first_row, std::size_t row_count, float* to) const {
    const std::size_t first = first_row / rows_per_value_;
    const std::vector<float> values =
        tensor_.read_floats(first, (first_row + row_count - 1) / rows_per_value_ - first + 1);
    for (std::size_t row = 0; row < row_count; ++row)
      to[row] = values[(first_row + row) / rows_per_value_ - first];
  }

 private:
  Tensor tensor_;
  std::size_t rows_per_value_;
};

// W8A8_DYNAMIC: symmetric int8 with a scale for each row. The offsets are written, but as zeros.
class DynamicInt8Weight final : public StoredWeight {
 public:
  DynamicInt8Weight(TensorStore& tensors, const Tensor& codes)
      : StoredWeight(codes, {Encoding::Int8, ScaleType::F32}, kInt8PerToken),
        scales_(tensors.take(codes.name + "_scale"), codes) {
    if (tensors.has(codes.name + "_offset")) offsets_.emplace(tensors.take(codes.name + "_offset"), codes);
  }

  void read(int first_row, int row_count, const WeightRows& to) const override {
    StoredWeight::read(first_row, row_count, to);
    float* scales = to.scales;
    if (offsets_) {
      offsets_->read(first_row, row_count, scales);
      if (std::count(scales, scales + row_count, 0.0F) != row_count) {
        offsets_->tensor().reject("is not zero, but W8A8_DYNAMIC weights must be symmetric");
      }
    }
    scales_.read(first_row, row_count, scales);
    if (!std::all_of(scales, scales + row_count, [](float scale) { return std::isfinite(scale); })) {
      scales_.tensor().reject("holds NaN or infinity");
    }
  }

 private:
  RowValues scales_;
  std::optional<RowValues> offsets_;
};

class ModelSlimDialect final : public Dialect {
 public:
  explicit ModelSlimDialect(Config description) : description_(std::move(description)) {}

  std::string_view file_stem() const override { return "quant_model_weight"; }

  Weight matrix(TensorStore& tensors, const std::string& name, const Shape& shape) const override {
    // The type comes first: one that is not built may have another shape, and that would be the wrong
    // message.
    const std::string type = description_.text(name, "FLOAT");
    if (type != "FLOAT" && type != "W8A8_DYNAMIC") {
      description_.reject(name, "this quantization type is not supported; W8A8_DYNAMIC and FLOAT are");
    }
    const Tensor& tensor = tensors.take(name, shape);
    if ((type == "W8A8_DYNAMIC") != (tensor.dtype == "I8")) {
      description_.reject(name, fmt::format("the tensor is stored as {}", tensor.dtype));
    }
    return type == "FLOAT" ? float_weight(tensor) : std::make_shared<DynamicInt8Weight>(tensors, tensor);
  }

 private:
  Config description_;
};

}  // namespace

std::unique_ptr<Dialect> make_modelslim_dialect(Config description) {
  return std::make_unique<ModelSlimDialect>(std::move(description));
}

}  // namespace moesaic
