#include "checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

#include "checkpoint/foreign_formats.h"
#include "checkpoint/side_tensors.h"
#include "core/error.h"
#include "core/log.h"
#include "core/suggestion.h"
#include "program/weights/weight_views.h"

namespace moesaic {
namespace {

// These are vLLM's names for the dialects. Its "mxfp8" is also a scheme.
constexpr auto kMethods =
    std::to_array<std::string_view>({"ascend", "compressed-tensors", "deepseek_v4_fp8", "fp8",
                                     "gpt_oss_mxfp4", "modelopt", "modelopt_mxfp8", "mxfp4"});

std::optional<Scheme> read_quantization_flag(const std::optional<std::string>& flag) {
  if (!flag) return std::nullopt;
  std::optional<Scheme> scheme = find_scheme(*flag);
  if (!scheme && std::ranges::count(kMethods, *flag) == 0) {
    if (const auto reason = explain_foreign_method(*flag)) fail("--quantization {}: {}", *flag, *reason);
    const std::string choices = fmt::format("{}, {}", fmt::join(kMethods, ", "), scheme_names());
    fail("--quantization {}: unknown method; choose from {}{}", *flag, choices, did_you_mean(*flag, choices));
  }
  return scheme;
}

// Older AWQ and GPTQ checkpoints do not name their method in config.json.
void refuse_foreign_codes(const TensorStore& tensors) {
  for (const Tensor* tensor : tensors.untaken()) {
    if (classify_side_tensor(tensor->name) == SideTensor::ForeignCodes)
      tensor->reject("is packed: " + explain_foreign_format("AWQ or GPTQ"));
  }
}

std::string read_float_dtype(const Config& config) {
  const std::string name = config.text(config.spelling({"dtype", "torch_dtype"}), "");
  if (name == "float32") return "F32";
  return name == "float16" ? "F16" : "BF16";
}

// Returns a float weight that has a shape but no values.
Weight stand_in(const std::string& name, const Shape& shape) {
  std::int64_t rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  if (rows > INT_MAX) fail("tensor {} would have too many rows", name);
  return make_weight({name, {Encoding::Bf16}, static_cast<int>(rows), static_cast<int>(shape.back())}, {});
}

std::size_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{});
}

bool is_better_sample(const TakenMatrix& matrix, const std::optional<TakenMatrix>& best) {
  const auto rank = [](const TakenMatrix& candidate) {
    return std::pair(bits_of(candidate.weight->info().format.encoding), candidate.role != MatrixRole::Expert);
  };
  if (matrix.role != MatrixRole::Dense && matrix.role != MatrixRole::Expert) return false;
  return !best || rank(matrix) < rank(*best);
}

bool follows_scheme(const TakenMatrix& matrix, const Scheme& scheme) {
  const auto kind = [](const Weight& weight) {
    const WeightInfo& info = weight->info();
    return std::tuple(bits_of(info.format.encoding), is_integer(info.format.encoding),
                      info.format.scales == ScaleType::E8M0, info.activations.type);
  };
  return kind(matrix.weight) == kind(apply_scheme(scheme, stand_in(matrix.name, matrix.shape), matrix.role));
}

bool hold_the_same(const Tensor& left, const Tensor& right, bool by_samples) {
  constexpr std::size_t kPieceBytes = std::size_t{256} << 10;
  constexpr std::size_t kSamples = 16;
  if (left.dtype != right.dtype || left.shape != right.shape) return false;
  if (!left.has_values()) return true;
  const std::size_t bytes = left.size() * left.element_bytes();
  const std::size_t step = std::max(kPieceBytes, by_samples ? bytes / kSamples : 0);
  std::string left_piece, right_piece;
  for (std::size_t start = 0; start < bytes && left_piece == right_piece; start += step) {
    const auto read = [&](const Tensor& tensor, std::string& piece) {
      piece.resize(std::min(kPieceBytes, bytes - start));
      tensor.file->read(tensor.offset + start, piece.size(), piece.data());
    };
    read(left, left_piece);
    read(right, right_piece);
  }
  return left_piece == right_piece;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder, const Config& config, LoadOptions options)
    : config_(config), options_(std::move(options)), tensors_(open_tensors(folder)) {
  if (options_.files != nullptr) list_files();
  sort_out_side_tensors();
}

TensorStore Checkpoint::open_tensors(const std::filesystem::path& folder) {
  const Diagnostics& diagnostics = options_.diagnostics;
  if (!diagnostics.attempt([&] { scheme_ = read_quantization_flag(options_.quantization); }))
    options_.quantization.reset();
  std::optional<TensorStore> stored;
  is_readable_ = diagnostics.attempt([&] {
    dialect_ = detect_dialect(folder, config_);
    if (options_.evidence == Evidence::Config) {
      assumed_layers_.emplace(config_);
      return;
    }
    stored.emplace(folder, dialect_->file_stem(), options_.evidence);
    refuse_foreign_codes(*stored);
  });
  if (!is_readable_) {
    dialect_ = make_float_dialect();
    options_.matrices = nullptr;
  } else if (stored) {
    return std::move(*stored);
  }
  const std::string floats = read_float_dtype(config_);
  const std::string scales = dialect_->usual_scale_dtype(floats);
  return {Config::file_of(folder), AssumedTypes{floats, scales}};
}

void Checkpoint::list_files() const {
  std::set<const MappedFile*> listed;
  for (const Tensor* tensor : tensors_.under("")) {
    if (listed.insert(tensor->file.get()).second) options_.files->push_back(tensor->file);
  }
}

void Checkpoint::sort_out_side_tensors() {
  std::vector<const Tensor*> for_the_cache;
  for (const Tensor* tensor : tensors_.untaken()) {
    const std::optional<SideTensor> kind = classify_side_tensor(tensor->name);
    if (!kind) continue;
    tensors_.set_aside(tensor->name);
    if (kind == SideTensor::CacheQuantization || kind == SideTensor::CacheRotation)
      for_the_cache.push_back(tensor);
    if (kind == SideTensor::CacheRotation)
      options_.diagnostics.attempt([&] { check_cache_rotation(tensors_, *tensor); });
    if (kind == SideTensor::Transform) {
      options_.diagnostics.attempt(
          [&] { tensor->reject("transforms a layer's inputs as the model runs, which is not supported"); });
    }
  }
  constexpr std::string_view kRule = "Only --kv-cache-dtype sets the KV cache's type and scales";
  if (!for_the_cache.empty()) {
    log::info("{}, so {} tensors that would quantize it are set aside, such as {}", kRule,
              for_the_cache.size(), for_the_cache.front()->name);
  } else if (const std::optional<std::string> setting = dialect_->cache_setting()) {
    log::info("{}, so {} is set aside", kRule, *setting);
  }
}

StoredMatrix Checkpoint::take_matrix(const LayerTensors& layer, MatrixRole role, StackLayout layout) {
  const Shape& shape = layer.shape();
  StoredMatrix stored;
  const bool is_valid = options_.diagnostics.attempt([&] {
    const bool assumed_float = assumed_layers_ && assumed_layers_->is_float(layer.layer_name(), role);
    StoredMatrix found = assumed_float ? float_matrix(layer) : dialect_->matrix(layer, role);
    if (role == MatrixRole::Embedding && !float_type_of(found.weight->info().format.encoding)) {
      fail("tensor {} is {}, but embeddings must be float", layer.weight_name(), found.type);
    }
    if (layout.biased && !found.includes_bias) {
      const Tensor& bias = tensors_.take(layer.name_of("bias"), {shape.begin(), shape.end() - 1});
      found.weight = with_stored_bias(found.weight, {bias, Numbers::Float, shape});
    }
    if (layout.interleaved) found.weight = deinterleave_rows(found.weight, static_cast<int>(shape[1]));
    if (scheme_ && accepts_schemes(dialect_->name()))
      found.weight = apply_scheme(*scheme_, found.weight, role);
    if (role == MatrixRole::Absorbed) {
      absorbed_inputs_[layer.weight_name()] = found.weight->info().activations;
      found.weight = dequantize(found.weight);
    }
    if (role == MatrixRole::Embedding && !options_.map_embeddings) {
      Weight& table = embeddings_[layer.weight_name()];
      if (!table) table = held_in_memory(found.weight);
      found.weight = table;
    }
    stored = std::move(found);
  });
  if (!is_valid) {
    layer.set_all_aside();
    stand_ins_.insert(layer.weight_name());
    stored = {.weight = stand_in(layer.weight_name(), shape), .includes_bias = true};
  }
  TakenMatrix taken{layer.weight_name(), shape,       role,
                    stored.weight,       stored.type, std::string(dialect_->name())};
  if (is_valid && is_better_sample(taken, sample_matrix_)) sample_matrix_ = taken;
  if (options_.matrices != nullptr) options_.matrices->push_back(std::move(taken));
  return stored;
}

// A table has the same forms in every dialect, so its tensors tell which it is. Qwen's FP8 has one scale for
// the whole table, and ModelSlim's int8 and MXFP8 have scales beside each shard.
TableShard Checkpoint::take_table_shard(const LayerTensors& shard, const std::string& table) {
  const std::string table_scale = table + ".weight_scale";
  std::optional<TableShard> found;
  std::string type;
  options_.diagnostics.attempt([&] {
    Tensor codes = shard.take("weight");
    if (assumed_layers_ && assumed_layers_->has_fp8_table(shard.layer_name(), dialect_->name()))
      codes.dtype = "F8_E4M3";
    const Tensor* scales = nullptr;
    if (!shard.is_assumed() && (codes.dtype == "F8_E4M3" || codes.dtype == "I8")) {
      const bool shares_scale = !shard.has_scale() && tensors_.has(table_scale);
      scales = shares_scale ? &tensors_.take(table_scale) : &shard.take(shard.scale_part());
    }
    found.emplace(codes, shard.shape(), scales);
    type = codes.dtype;
  });
  if (!found) {
    shard.set_all_aside();
    tensors_.set_aside(table_scale);
    found.emplace(Tensor{.name = shard.weight_name(), .dtype = "BF16", .evidence = Evidence::Config},
                  shard.shape(), nullptr);
  }
  if (options_.matrices != nullptr) {
    options_.matrices->push_back({shard.weight_name(), shard.shape(), MatrixRole::OnDisk,
                                  make_weight(found->info(), {}), type, std::string(dialect_->name())});
  }
  return *found;
}

// Returns no values if the tensor is at fault.
std::vector<float> Checkpoint::take_floats(const std::string& name, const Shape& shape) {
  std::vector<float> values;
  options_.diagnostics.attempt([&] { values = read_numbers(tensors_.take(name, shape), Numbers::Float); });
  return values;
}

void Checkpoint::check_quantization_flag() const {
  const bool is_float = dialect_->name() == kFloatDialect;
  const std::optional<std::string>& flag = options_.quantization;
  if (is_float && scheme_ && sample_matrix_ && sample_matrix_->role != MatrixRole::Expert &&
      scheme_->dense != scheme_->experts) {
    log::warning(
        "--quantization {} narrows only experts, and this model has none; see `moesaic quantize "
        "--4bit-dense`",
        *flag);
  }
  if (!flag || !sample_matrix_ || dialect_->answers_to(*flag)) return;
  if (scheme_ && accepts_schemes(dialect_->name())) return;
  if (scheme_ && follows_scheme(*sample_matrix_, *scheme_)) {
    log::info("--quantization {} has no effect: the checkpoint is already quantized in that way", *flag);
  } else if (!scheme_ || stand_ins_.empty()) {  // A stand-in may be hiding a better sample.
    fail("--quantization {} is at odds with this {} checkpoint, whose tensor {} is {}; {}", *flag,
         dialect_->name(), sample_matrix_->name, sample_matrix_->stored_type,
         is_float ? "these quantize it while loading: " + scheme_names() : "leave the flag out");
  }
}

void Checkpoint::finish() {
  config_.refuse_unread_overrides();
  if (!is_readable_) return;
  options_.diagnostics.attempt([&] { check_quantization_flag(); });
  const std::vector<const Tensor*> leftovers = tensors_.untaken();
  const bool only_first = !options_.diagnostics.collects() && leftovers.size() > 1;
  const std::string others = only_first ? fmt::format(", and so are {} more", leftovers.size() - 1) : "";
  for (const Tensor* tensor : leftovers)
    options_.diagnostics.attempt([&] { tensor->reject("is unexpected for this model" + others); });
  options_.matrices = nullptr;
}

WeightScope WeightScope::operator/(std::string_view part) const {
  WeightScope child = *this;
  if (!name_.empty()) child.name_ += '.';
  child.name_ += part;
  return child;
}

WeightScope WeightScope::spelling(std::initializer_list<std::string_view> parts) const {
  for (const std::string_view part : parts) {
    if (WeightScope child = *this / part; child.exists() || !child.empty()) return child;
  }
  return *this / *parts.begin();
}

bool WeightScope::exists() const {
  const TensorStore& tensors = checkpoint_->tensors_;
  return tensors.has(name_) || tensors.has(name_ + "_packed") || tensors.has(name_ + "_blocks");
}

bool WeightScope::has_shape(const Shape& shape) const {
  const Tensor* tensor = checkpoint_->tensors_.find(name_);
  return tensor != nullptr && tensor->shape == shape;
}

Weight WeightScope::matrix_without_bias(const Shape& shape, MatrixRole role) const {
  return checkpoint_->take_matrix({checkpoint_->tensors_, name_, shape}, role).weight;
}

Weight WeightScope::matrix(const Shape& shape, MatrixRole role, bool announced_bias) const {
  TensorStore& tensors = checkpoint_->tensors_;
  const LayerTensors layer(tensors, name_, shape);
  const StoredMatrix stored = checkpoint_->take_matrix(layer, role);
  const std::string bias_name = layer.name_of("bias");
  const bool can_have_bias = role != MatrixRole::Embedding && role != MatrixRole::Absorbed;
  if (stored.includes_bias) {
    tensors.set_aside(bias_name);
  } else if (announced_bias || (can_have_bias && checkpoint_->dialect_->adds_bias(tensors, bias_name))) {
    std::vector<float> bias = checkpoint_->take_floats(bias_name, {shape.begin(), shape.end() - 1});
    if (!bias.empty()) return with_bias(stored.weight, std::move(bias));
  }
  return stored.weight;
}

Weight WeightScope::stack(const Shape& shape, StackLayout layout) const {
  TensorStore& tensors = checkpoint_->tensors_;
  const LayerTensors layer(tensors, name_, shape, layout.transposed);
  layout.biased = layout.biased || dialect().adds_bias(tensors, layer.name_of("bias"));
  const StoredMatrix stored = checkpoint_->take_matrix(layer, MatrixRole::Expert, layout);
  if (stored.includes_bias) layer.set_aside({"bias"});
  return stored.weight;
}

std::vector<TableShard> WeightScope::table(std::int64_t usual_rows, int columns) const {
  TensorStore& tensors = checkpoint_->tensors_;
  const auto take = [&](const WeightScope& weight) {
    const Tensor* stored = tensors.find(weight.name_);
    const std::int64_t rows = stored == nullptr || stored->shape.empty() ? usual_rows : stored->shape.front();
    return checkpoint_->take_table_shard(
        {tensors, weight.name_, {std::min<std::int64_t>(rows, INT_MAX), columns}}, name_);
  };
  if (const WeightScope whole = *this / "weight"; whole.exists()) return {take(whole)};
  const auto shard = [&](std::size_t number) { return *this / fmt::format("shard_{}.weight", number); };
  std::vector<TableShard> shards{take(shard(0))};
  // With the count, a gap in the numbers is reported as the missing shard.
  const auto count = std::ranges::count_if(tensors.under(name_ + ".shard_"), [](const Tensor* tensor) {
    return tensor->name.ends_with(".weight");
  });
  while (std::ssize(shards) < count || shard(shards.size()).exists())
    shards.push_back(take(shard(shards.size())));
  return shards;
}

NormWeights WeightScope::norm(int width) const {
  Checkpoint& checkpoint = *checkpoint_;
  // Legacy ModelSlim files repeat a smoothed norm's tensors under "module". If the two differed, each layer
  // after the norm would need its own.
  const auto take = [&](const char* part) {
    const std::string name = (*this / part).name_;
    const std::string inner_name = (*this / "module" / part).name_;
    if (!checkpoint.tensors_.has(inner_name)) return checkpoint.take_floats(name, {width});
    std::vector<float> values = checkpoint.take_floats(inner_name, {width});
    if (!checkpoint.tensors_.has(name)) return values;
    const std::vector<float> outer = checkpoint.take_floats(name, {width});
    if (!values.empty() && !outer.empty() && values != outer) {
      options().diagnostics.attempt([&] {
        checkpoint.tensors_.take(inner_name).reject("differs from " + name + ", which is not supported");
      });
    }
    return values;
  };
  const auto adds = [&](const WeightScope& bias) {
    return checkpoint.dialect_->adds_bias(checkpoint.tensors_, bias.name_);
  };

  NormWeights norm{take("weight")};
  norm.weight.resize(width);
  if (adds(*this / "bias") || adds(*this / "module.bias")) norm.bias = take("bias");
  return norm;
}

// A smoothing pass that adds a bias first replaces the norm by an ordinary one. It keeps the stored weight or
// adds one to it, depending on the model, and the file does not say which.
NormWeights WeightScope::zero_centred_norm(int width) const {
  NormWeights centred = norm(width);
  options().diagnostics.attempt([&] {
    if (!centred.bias.empty())
      fail("tensor {}.bias is a bias on a zero-centred norm, which is not supported", name_);
  });
  for (float& weight : centred.weight) weight += 1;
  return centred;
}

std::vector<float> WeightScope::floats(const Shape& shape) const {
  std::vector<float> values = checkpoint_->take_floats(name_, shape);
  values.resize(element_count(shape));
  return values;
}

std::vector<std::int64_t> WeightScope::integers(const Shape& shape, std::int64_t min,
                                                std::int64_t max) const {
  std::vector<std::int64_t> values;
  options().diagnostics.attempt([&] {
    const Tensor& tensor = checkpoint_->tensors_.take(name_, shape);
    std::vector<std::int64_t> stored = read_integers(tensor);
    for (const std::int64_t value : stored) {
      if (value < min || value > max)
        tensor.reject(fmt::format("holds {}, but expected {} to {}", value, min, max));
    }
    values = std::move(stored);
  });
  values.resize(element_count(shape), min);
  return values;
}

bool WeightScope::empty() const { return checkpoint_->tensors_.under(name_ + '.').empty(); }

void WeightScope::set_aside() const {
  checkpoint_->tensors_.set_aside(name_);
  checkpoint_->tensors_.set_aside_under(name_ + '.');
}

bool WeightScope::repeats(const WeightScope& original) const {
  const TensorStore& tensors = checkpoint_->tensors_;
  const auto [entry, is_new] = checkpoint_->repeats_.try_emplace(name_ + ' ' + original.name_);
  if (!is_new) return entry->second;
  return entry->second = std::ranges::equal(
             tensors.under(name_ + '.'), tensors.under(original.name_ + '.'),
             [&](const Tensor* own, const Tensor* other) {
               return own->name.substr(name_.size()) == other->name.substr(original.name_.size()) &&
                      hold_the_same(*own, *other, options().diagnostics.collects());
             });
}

}  // namespace moesaic
