#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/safetensors.h"

namespace moesaic {

// The tensors in a folder's safetensors files, and a record of those that have been taken.
class TensorStore {
 public:
  // A folder may hold several sets of files. Those whose names start with `preferred_stem` win if there are
  // any.
  TensorStore(std::filesystem::path folder, std::string_view preferred_stem);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  // These throw an Error if the tensor is missing, or misshapen.
  const Tensor& take(const std::string& name);
  const Tensor& take(const std::string& name, const Shape& shape);
  // Throws an Error for a tensor that nothing took: ignoring it could give fluent, wrong text.
  void check_all_taken() const;

 private:
  std::filesystem::path folder_;
  std::map<std::string, Tensor> tensors_;
  std::set<std::string_view> untaken_;
};

}  // namespace moesaic
