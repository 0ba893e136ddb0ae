#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/dialect.h"
#include "checkpoint/load_options.h"
#include "checkpoint/schemes.h"

namespace moesaic {

// A folder's tensors, read in the dialect that it was written in. Opening it reads only headers.
class Checkpoint {
 public:
  Checkpoint(const std::filesystem::path& folder, const Config& config, LoadOptions options);

  void check_all_taken() const { tensors_.check_all_taken(); }

 private:
  friend class Weights;

  struct Reading {
    std::unique_ptr<Dialect> dialect;
    std::optional<Scheme> scheme;
  };
  static Reading choose_reading(const std::filesystem::path& folder, const Config& config,
                                const std::optional<std::string>& quantization);

  LoadOptions options_;
  Reading reading_;
  TensorStore tensors_;
};

// A place in a checkpoint's dotted names, such as `weights / "model.layers" / 3 / "mlp"`.
class Weights {
 public:
  explicit Weights(Checkpoint& checkpoint) : checkpoint_(&checkpoint) {}

  Weights operator/(std::string_view part) const;
  Weights operator/(int index) const { return *this / std::to_string(index); }

  // Whether a tensor has exactly this name. The other methods take that tensor.
  bool exists() const { return checkpoint_->tensors_.has(name_); }
  std::vector<float> vector(int size) const;
  // The last axis is the inputs, and the others together become the rows.
  Weight matrix(const Shape& shape, MatrixRole role) const;

 private:
  Checkpoint* checkpoint_;
  std::string name_;
};

}  // namespace moesaic
