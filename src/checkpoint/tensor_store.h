#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"

namespace moesaic {

// These are the dtypes of tensors that are assumed, where their reader leaves a choice.
struct AssumedTypes {
  std::string floats;
  std::string scales;
};

// Holds the tensors in a folder's safetensors files, and records which have been taken.
class TensorStore {
 public:
  // A folder may hold several sets of files; find_weight_files() says how `preferred_stem` chooses.
  TensorStore(std::filesystem::path folder, std::string_view preferred_stem,
              Evidence evidence = Evidence::Files);
  // This store has no tensors, but take() assumes any that is asked for. Their faults name `config_file`.
  TensorStore(const std::filesystem::path& config_file, AssumedTypes types);

  bool is_assumed() const { return evidence_ == Evidence::Config; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Returns null if the tensor is missing, and does not take it.
  const Tensor* find(const std::string& name) const;
  // These throw an Error if the tensor is missing, or misshapen.
  const Tensor& take(const std::string& name);
  const Tensor& take(const std::string& name, const Shape& shape);
  // These count tensors as taken, if they exist.
  void set_aside(const std::string& name);
  void set_aside_under(const std::string& prefix);
  // These return tensors in the order of their names.
  std::vector<const Tensor*> under(const std::string& prefix) const;
  std::vector<const Tensor*> untaken() const;

 private:
  struct Entry {
    Tensor tensor;
    bool taken = false;
  };

  void add_main_files(const std::vector<std::filesystem::path>& files,
                      const std::optional<std::filesystem::path>& index);
  void add_other_files(const std::vector<std::filesystem::path>& files);
  Tensor& assume(const std::string& name);

  std::filesystem::path folder_;
  Evidence evidence_;
  std::map<std::string, Entry> tensors_;
  // Assumed tensors are kept apart, so that every rank finds the store as the first one did.
  std::map<std::string, Tensor> assumed_;
  AssumedTypes assumed_types_;
  std::shared_ptr<const MappedFile> config_file_;
};

}  // namespace moesaic
