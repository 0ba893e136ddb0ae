#include "checkpoint/dialects/dialect.h"

#include <algorithm>
#include <array>

#include "checkpoint/dialects/layer_patterns.h"
#include "checkpoint/dialects/vllm_modules.h"
#include "core/error.h"

namespace moesaic {
namespace {

// A Format is a way to store weights of one type and width.
struct Format {
  std::string_view name;
  std::string_view type;
  int bits;
  Encoding encoding;
  Packing packing = Packing::Plain;
  Numbers scales = Numbers::Float;
  std::string_view tensor = "weight";
};

constexpr std::array kFormats{
    Format{"int-quantized", "int", 8, Encoding::Int8},
    Format{"int-quantized", "int", 4, Encoding::Int4, Packing::CodePerByte},
    Format{"float-quantized", "float", 8, Encoding::E4M3},
    Format{"naive-quantized", "int", 8, Encoding::Int8},
    Format{"naive-quantized", "int", 4, Encoding::Int4, Packing::CodePerByte},
    Format{"naive-quantized", "float", 8, Encoding::E4M3},
    Format{"pack-quantized", "int", 8, Encoding::Int8, Packing::Words, Numbers::Float, "weight_packed"},
    Format{"pack-quantized", "int", 4, Encoding::Int4, Packing::Words, Numbers::Float, "weight_packed"},
    Format{"mxfp8-quantized", "float", 8, Encoding::E4M3, Packing::Plain, Numbers::E8M0},
    Format{"mxfp4-pack-quantized", "float", 4, Encoding::E2M1, Packing::Plain, Numbers::E8M0,
           "weight_packed"},
};

// Holds what an entry of config_groups asks for.
struct Rule {
  Format format;
  BlockShape block;
  bool symmetric = true;
  bool scattered_groups = false;
  ActivationFormat activations;
  bool symmetric_activations = true;
};

// An empty object counts as absent.
std::optional<Config> filled_object(const Config& owner, std::string_view key) {
  std::optional<Config> object = owner.object(key);
  if (object && object->keys().empty()) object.reset();
  return object;
}

bool has_mx_scales(const Config& arguments) {
  return arguments.keyword("type", "int") == "float" && arguments.integer("group_size", 0) == kMxBlock &&
         arguments.text("scale_dtype", "").ends_with("uint8");
}

// `owner` is the object whose "format" key applies.
Format read_format(const Config& owner, const Config& weights) {
  const std::string type = weights.keyword("type", "int");
  const int bits = weights.count("num_bits", 8);
  std::string name = owner.text("format");
  // vLLM knows MXFP8 by its scales, so some files call it by the name of plain FP8.
  if (bits == 8 && has_mx_scales(weights) && (name == "float-quantized" || name == "naive-quantized"))
    name = "mxfp8-quantized";
  if (std::ranges::count(kFormats, name, &Format::name) == 0)
    owner.reject("format", "this format is not supported");
  for (const Format& format : kFormats) {
    if (format.name == name && format.type == type && format.bits == bits) return format;
  }
  weights.reject("num_bits", fmt::format("{} weights of this width are not supported as {}", type, name));
}

BlockShape read_strategy(const Config& weights) {
  const int group = weights.integer("group_size", 0);
  const std::string strategy = weights.keyword("strategy", group > 0 ? "group" : "channel");
  if (strategy == "tensor" || strategy == "channel") return {};
  if (strategy == "group") return {.columns = weights.count("group_size")};
  if (strategy == "block" && weights.has("block_structure"))
    return read_block_shape(weights, "block_structure");
  weights.reject("strategy", "expected tensor, channel, group, or block with a block_structure");
}

ActivationFormat read_activations(const Config& inputs) {
  using enum ActivationFormat::Type;
  const std::string type = inputs.keyword("type", "int");
  if (type != "int" && type != "float") inputs.reject("type", "expected int or float");
  if (inputs.count("num_bits", 8) != 8) inputs.reject("num_bits", "only 8-bit activations are supported");
  ActivationFormat format{.type = type == "int" ? Int8 : E4M3};

  const bool dynamic = inputs.flag("dynamic", false);
  if (!inputs.flag("symmetric", true) && (dynamic || format.type == E4M3)) {
    inputs.reject("symmetric", "only static int8 activations may have a zero point");
  }
  const std::string strategy =
      inputs.keyword("strategy", inputs.integer("group_size", 0) > 0 ? "group" : "tensor");
  if (!dynamic) {
    if (strategy != "tensor")
      inputs.reject("strategy", "static activations must have one scale for the tensor");
    format.scaling = ActivationFormat::Scaling::Static;
  } else if (strategy == "group" && format.type == E4M3) {
    format.group = inputs.count("group_size");
    if (has_mx_scales(inputs)) {
      format.scaling = ActivationFormat::Scaling::Mx;
      format.exponent = kEvenExponent;
    }
    // No scale may span a batch, so "tensor" means "token".
  } else if (strategy != "token" && strategy != "tensor") {
    inputs.reject("strategy", "expected token or tensor, or group for FP8");
  } else if (format.type == Int8) {
    format.int8_divisor = 127.5F;  // half of the range from -128 to 127
  }
  return format;
}

Rule read_rule(const Config& group, const Config& settings) {
  if (filled_object(group, "output_activations"))
    group.reject("output_activations", "quantized outputs are not supported");
  const std::optional<Config> weights = group.object("weights");
  if (!weights) group.reject("weights", "quantized inputs to float weights are not supported");
  const std::string order = weights->holds_text("actorder") ? weights->text("actorder") : "";
  Rule rule{.format = read_format(group.has("format") ? group : settings, *weights),
            .block = read_strategy(*weights),
            .symmetric = weights->flag("symmetric", true),
            .scattered_groups = order == "group" || order == "dynamic"};
  const bool integers = is_integer(rule.format.encoding);
  if (!rule.symmetric && !integers) weights->reject("symmetric", "float weights cannot have zero points");
  if (const std::optional<Config> inputs = filled_object(group, "input_activations")) {
    rule.activations = read_activations(*inputs);
    rule.symmetric_activations = inputs->flag("symmetric", true);
    if (rule.activations.type == ActivationFormat::Type::Int8 && !integers) {
      inputs->reject("type", "int activations on float weights are not supported");
    }
  }
  return rule;
}

StoredGrid take_zero_points(const LayerTensors& layer, const Rule& rule) {
  const Tensor& zeros = layer.take("weight_zero_point");
  const Numbers packed = rule.format.bits == 4 ? Numbers::Int4RowWords : Numbers::Int8RowWords;
  return {zeros, zeros.dtype == "I32" ? packed : Numbers::Int8, layer.shape(), rule.block};
}

// Returns the input columns sorted by their group, or nothing if they are already in that order.
std::vector<std::int32_t> take_input_order(const LayerTensors& layer, int group) {
  const Tensor& tensor = layer.take("weight_g_idx");
  tensor.expect_shape({layer.shape().back()});
  if (!tensor.has_values()) return {};
  const std::vector<float> groups = read_numbers(tensor, Numbers::Int32);
  if (std::ranges::count(groups, -1.0F) == std::ssize(groups)) return {};  // The layer was never calibrated.

  const std::size_t width = group != 0 ? group : groups.size();
  std::vector<std::size_t> filled(groups.size());
  std::vector<std::int32_t> order(groups.size());
  for (std::size_t input = 0; input < groups.size(); ++input) {
    const std::size_t index = groups[input] >= 0 ? static_cast<std::size_t>(groups[input]) : order.size();
    if (index >= order.size() || filled[index] == width || index * width + filled[index] >= order.size()) {
      tensor.reject(fmt::format("does not put the inputs into groups of {}", width));
    }
    order[index * width + filled[index]++] = static_cast<std::int32_t>(input);
  }
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

Weight take_weight(const LayerTensors& layer, const Rule& rule) {
  const Format& format = rule.format;
  const Tensor& codes = layer.take(format.tensor);
  const Encoding encoding = format.encoding == Encoding::E4M3 ? fp8_encoding(codes) : format.encoding;
  WeightParts parts{.elements = layer.elements(format.tensor, encoding, format.packing),
                    .group = rule.block.columns,
                    .scales = layer.grid("weight_scale", format.scales, rule.block),
                    .activations = rule.activations};
  layer.set_aside({"weight_shape"});
  if (!rule.symmetric) {
    parts.zeros = take_zero_points(layer, rule);
  } else if (is_integer(encoding) && layer.has("weight_zero_point")) {
    parts.null_zeros = take_zero_points(layer, rule);
  }
  if (rule.scattered_groups || layer.has("weight_g_idx"))
    parts.input_order = take_input_order(layer, parts.group);
  if (rule.activations.scaling == ActivationFormat::Scaling::Static) {
    parts.activations.scale = layer.input_scale();
    if (!rule.symmetric_activations || (is_integer(encoding) && layer.has("input_zero_point"))) {
      parts.activations.zero = read_scalar(layer.take("input_zero_point"), Numbers::Int8);
    }
  }
  return stored_weight(layer.weight_name(), std::move(parts));
}

bool is_stored_in_float(const LayerTensors& layer) {
  if (layer.is_assumed() || layer.has("weight_scale") || layer.has("weight_packed")) return false;
  const std::string& dtype = layer.take("weight").dtype;
  return dtype == "BF16" || dtype == "F16" || dtype == "F32";
}

void refuse_unsupported(const Config& settings) {
  // Weights that are sparse, but stored with their zeros, are like any others.
  if (const auto sparsity = settings.object("sparsity_config");
      sparsity && sparsity->text("format", "dense") != "dense") {
    sparsity->reject("format", "sparse storage is not supported");
  }
  for (const std::string_view key : {"transform_config", "moe_sparsity_config"}) {
    if (filled_object(settings, key))
      settings.reject(key, "it changes the forward pass, and is not supported");
  }
}

class CompressedTensorsDialect final : public Dialect {
 public:
  explicit CompressedTensorsDialect(const Config& settings) : settings_(settings) {
    refuse_unsupported(settings);
    for (const std::string& entry : settings.texts("ignore")) ignored_.add(entry, 0);
    const std::optional<Config> groups = settings.object("config_groups");
    if (!groups) return;
    for (const std::string& key : groups->keys()) {
      const Config group = *groups->object(key);
      for (const std::string& entry : group.texts("targets"))
        targets_.add(entry, static_cast<int>(groups_.size()));
      groups_.push_back({group});
    }
  }

  std::string_view name() const override { return "compressed-tensors"; }
  std::string usual_scale_dtype(const std::string& floats) const override { return floats; }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    const std::optional<int> index = find_group(layer, role);
    if (!index) return float_matrix(layer);
    auto& [group, rule] = groups_[*index];
    if (!rule) rule = read_rule(group, settings_);
    return {take_weight(layer, *rule), std::string(rule->format.name)};
  }

 private:
  // A group's rule is read only when a layer needs it. A rule for attention's inputs, for example, is never
  // read.
  struct Group {
    Config settings;
    std::optional<Rule> rule;
  };

  std::optional<int> find_group(const LayerTensors& layer, MatrixRole role) const {
    // Which modules a pattern or a class covers differs between the tool, vLLM and the versions of
    // transformers. The file tells whether the writer left a layer out.
    if (is_stored_in_float(layer)) return std::nullopt;
    const std::string_view name = layer.layer_name();
    if (ignored_.find(name)) return std::nullopt;
    const std::optional<int> by_name = targets_.find(name);
    return by_name ? by_name : find_by_module(targets_, name, role);
  }

  Config settings_;
  std::vector<Group> groups_;
  LayerPatterns ignored_;
  LayerPatterns targets_;  // The values are indices into `groups_`.
};

}  // namespace

std::unique_ptr<Dialect> make_compressed_tensors_dialect(const Config& settings) {
  return std::make_unique<CompressedTensorsDialect>(settings);
}

}  // namespace moesaic
