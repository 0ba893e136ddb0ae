#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/assumed_layers.h"
#include "checkpoint/config.h"
#include "checkpoint/dialects/dialect.h"
#include "checkpoint/load_options.h"
#include "checkpoint/schemes.h"
#include "checkpoint/table_shard.h"

namespace moesaic {

// Says how a file stores a stack, which has one matrix for each expert.
struct StackLayout {
  bool transposed = false;   // Each matrix is [inputs, outputs].
  bool interleaved = false;  // The outputs of two projections alternate.
  bool biased = false;
};

// Holds a folder's tensors, read in the dialect that it was written in. Opening it reads only headers.
class Checkpoint {
 public:
  Checkpoint(const std::filesystem::path& folder, const Config& config, LoadOptions options);

  // If faults are collected, a checkpoint whose format or files are at fault still opens, with assumed
  // tensors, so that the model's settings can be checked. This then returns false.
  bool is_readable() const { return is_readable_; }

  // Call this when a model has taken what it needs. It is a fault if `--quantization` is at odds with what
  // was found, or if a tensor or an overridden key is left over: ignoring one could give fluent, wrong text.
  // The model may then take the same again, for another rank.
  void finish();

 private:
  friend class WeightScope;

  TensorStore open_tensors(const std::filesystem::path& folder);
  void list_files() const;
  void sort_out_side_tensors();
  StoredMatrix take_matrix(const LayerTensors& layer, MatrixRole role, StackLayout layout = {});
  TableShard take_table_shard(const LayerTensors& shard, const std::string& table);
  std::vector<float> take_floats(const std::string& name, const Shape& shape);
  void check_quantization_flag() const;

  Config config_;
  LoadOptions options_;
  std::optional<Scheme> scheme_;
  bool is_readable_ = true;
  std::unique_ptr<Dialect> dialect_;
  std::optional<AssumedLayers> assumed_layers_;  // set if the tensors are assumed
  TensorStore tensors_;                          // open_tensors() sets the members above it
  // This projection best shows how the checkpoint is quantized: it is the narrowest, and an expert if
  // possible.
  std::optional<TakenMatrix> sample_matrix_;
  std::set<std::string> stand_ins_;
  std::map<std::string, bool> repeats_;       // This caches the results of WeightScope::repeats().
  std::map<std::string, Weight> embeddings_;  // All ranks share these, by name.
  std::map<std::string, ActivationFormat> absorbed_inputs_;
};

struct NormWeights {
  std::vector<float> weight;
  std::vector<float> bias;  // empty if there is none
};

// A WeightScope is a prefix of a checkpoint's dotted names, such as `weights / "model.layers" / 3 / "mlp"`.
class WeightScope {
 public:
  // The checkpoint must outlive the scope.
  explicit WeightScope(Checkpoint& checkpoint) : checkpoint_(&checkpoint) {}

  WeightScope operator/(std::string_view part) const;
  WeightScope operator/(int index) const { return *this / std::to_string(index); }

  // Returns the first of these parts that names a tensor, or is a prefix of one, or else the first.
  WeightScope spelling(std::initializer_list<std::string_view> parts) const;
  const std::string& name() const { return name_; }

  // Returns whether a weight has exactly this name, packed or not.
  bool exists() const;
  // Returns whether a tensor has exactly this name and this shape.
  bool has_shape(const Shape& shape) const;
  // Takes the weight of this name. The last axis is the inputs, and the others together become the rows. It
  // comes with its layer's bias if the config announces one, or if the quantizer added one.
  Weight matrix(const Shape& shape, MatrixRole role, bool announced_bias = false) const;
  // Takes only the weight, for a layer whose `bias` has another meaning.
  Weight matrix_without_bias(const Shape& shape, MatrixRole role) const;
  // Takes the stack of this name as one matrix. Whatever its layout, `shape` is [experts, outputs, inputs],
  // and an expert's two projections come one after the other.
  Weight stack(const Shape& shape, StackLayout layout) const;
  // Takes the table of this name, which stays on disk. It is one `weight`, or shards that are numbered from
  // 0. Their lengths are taken as they are stored, or are `usual_rows` if they are assumed.
  std::vector<TableShard> table(std::int64_t usual_rows, int columns) const;
  // Returns how the checkpoint rounds the inputs of the Absorbed matrix of this name, once it has been taken.
  ActivationFormat absorbed_inputs() const { return checkpoint_->absorbed_inputs_[name_]; }
  // Takes the tensors of the norm of this name.
  NormWeights norm(int width) const;
  // Takes a norm whose stored weight is one less than its factor, and returns the factor.
  NormWeights zero_centred_norm(int width) const;
  // Both take the vector, or the small tensor, of this name. The last axis varies fastest.
  std::vector<float> floats(int count) const { return floats(Shape{count}); }
  std::vector<float> floats(const Shape& shape) const;
  // Takes an I32 or I64 tensor whose values must lie from `min` to `max`. Where they are not at hand, `min`
  // stands in.
  std::vector<std::int64_t> integers(const Shape& shape, std::int64_t min, std::int64_t max) const;

  // empty() and set_aside() apply to all the tensors under this prefix, and set_aside() also to one that has
  // exactly this name.
  bool empty() const;
  void set_aside() const;
  // Sets aside the tensors whose names merely start with this one.
  void set_aside_by_start() const { checkpoint_->tensors_.set_aside_under(name_); }
  // Returns whether the tensors under this prefix equal those under `original`. While faults are being
  // listed, only samples are compared.
  bool repeats(const WeightScope& original) const;

  // Returns whether the tensors are derived from the config. None then exists, but any can be taken.
  bool is_assumed() const { return checkpoint_->tensors_.is_assumed(); }
  const LoadOptions& options() const { return checkpoint_->options_; }
  const Dialect& dialect() const { return *checkpoint_->dialect_; }

  // Returns whether the weight, or what it is a slice of, was at fault.
  bool is_stand_in(const Weight& weight) const {
    return checkpoint_->stand_ins_.contains(weight->info().name);
  }

 private:
  Checkpoint* checkpoint_;
  std::string name_;
};

}  // namespace moesaic
