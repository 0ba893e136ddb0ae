#pragma once

#include <memory>
#include <string>

#include "checkpoint/tensor_store.h"
#include "program/weight.h"

namespace moesaic {

// One way of storing weights on disk.
class Dialect {
 public:
  virtual ~Dialect() = default;

  // What its weight files' names usually start with.
  virtual std::string_view file_stem() const = 0;
  // Takes the tensor `name` and whatever belongs to it. The last axis of `shape` is the inputs, and the
  // others together become the rows.
  virtual Weight matrix(TensorStore& tensors, const std::string& name, const Shape& shape) const = 0;
};

// Unquantized tensors.
std::unique_ptr<Dialect> make_float_dialect();

// The elements of a tensor, as they are in its file. A subclass adds the scales that the encoding has.
class StoredWeight : public WeightSource {
 public:
  StoredWeight(const Tensor& tensor, WeightFormat format, ActivationFormat activations = {});

  void read(int first_row, int row_count, const WeightRows& to) const override;
  const std::byte* in_place() const override { return file_->data() + offset_; }

 private:
  std::shared_ptr<const MappedFile> file_;
  std::size_t offset_;
};

Weight float_weight(const Tensor& tensor);

}  // namespace moesaic
