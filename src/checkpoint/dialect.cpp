#include "checkpoint/dialect.h"

#include <climits>

namespace moesaic {
namespace {

class FloatDialect final : public Dialect {
 public:
  std::string_view file_stem() const override { return "model"; }
  Weight matrix(TensorStore& tensors, const std::string& name, const Shape& shape) const override {
    return float_weight(tensors.take(name, shape));
  }
};

WeightInfo describe(const Tensor& tensor, WeightFormat format, ActivationFormat activations) {
  const std::size_t rows = tensor.size() / tensor.shape.back();
  if (rows > INT_MAX) tensor.reject("has too many rows");
  return {tensor.name, format, static_cast<int>(rows), static_cast<int>(tensor.shape.back()), activations};
}

}  // namespace

std::unique_ptr<Dialect> make_float_dialect() { return std::make_unique<FloatDialect>(); }

StoredWeight::StoredWeight(const Tensor& tensor, WeightFormat format, ActivationFormat activations)
    : WeightSource(describe(tensor, format, activations)), file_(tensor.file), offset_(tensor.offset) {}

void StoredWeight::read(int first_row, int row_count, const WeightRows& to) const {
  if (to.elements == nullptr) return;
  file_->read(offset_ + first_row * info().row_bytes(), row_count * info().row_bytes(), to.elements);
}

Weight float_weight(const Tensor& tensor) {
  return std::make_shared<StoredWeight>(tensor, WeightFormat{float_encoding(tensor.float_type())});
}

}  // namespace moesaic
