#include "checkpoint/dialects/modelslim.h"

#include <algorithm>
#include <array>

#include "core/arithmetic.h"
#include "core/error.h"

namespace moesaic {
namespace {

// Reads one layer, with a method for each type.
struct LayerReader {
  const LayerTensors& layer;
  const Config& description;
  MatrixRole role;

  // The layer's `bias` is skipped, because `quant_bias` already includes it.
  WeightParts w8a8() const {
    const StoredElements elements = int8_elements();
    const Tensor& offset = layer.take("input_offset");
    const float zero = read_scalar(offset, offset.dtype == "I8" ? Numbers::Int8 : Numbers::Float);
    layer.set_aside({"weight_scale", "weight_offset"});
    return {.elements = elements,
            .scales = layer.grid("deq_scale", Numbers::FloatOrBits),
            .activations = {.type = ActivationFormat::Type::Int8,
                            .scaling = ActivationFormat::Scaling::Static,
                            .scale = layer.input_scale(),
                            .zero = zero},
            .integer_bias = layer.grid("quant_bias", Numbers::Int32)};
  }

  // The static half of W8A8_MIX is skipped, because only the decode nodes of a disaggregated deployment use
  // it.
  WeightParts w8a8_mix() const {
    layer.set_aside({"input_scale", "input_offset", "deq_scale", "quant_bias"});
    return w8a8_dynamic();
  }

  WeightParts w8a8_dynamic() const { return symmetric(int8_elements(), kInt8PerToken); }
  WeightParts fp8_dynamic() const { return symmetric(fp8_elements(layer), kE4M3PerToken); }
  WeightParts w8a16() const { return weight_only(int8_elements()); }

  // Grouped weights pair their rows. If a row is a single group, only the codes' shape shows that.
  WeightParts w4a16() const {
    if (layer.has("weight_packed")) return w4a16_in_words();
    const Shape& stored = layer.take("weight").shape;
    const bool grouped =
        group_of("weight_scale") != 0 || (!stored.empty() && stored.back() == layer.shape().back());
    return weight_only(int4_elements(grouped ? Packing::RowPairs : Packing::ColumnPairs));
  }

  // vllm-ascend also takes a description of Kimi's experts as llm-compressor packed them.
  WeightParts w4a16_in_words() const {
    layer.set_aside({"weight_shape"});
    return symmetric(layer.elements("weight_packed", Encoding::Int4, Packing::Words), {});
  }

  WeightParts w4a8_dynamic() const {
    // scale_bias undoes the way that Ascend splits an int8 in two; a true int8 product must not add it.
    layer.set_aside({"scale_bias", "weight_offset_second"});
    WeightParts parts = symmetric(int4_elements(Packing::RowPairs), kInt8PerToken);
    if (expects("weight_scale_second")) {
      parts.group = group_of("weight_scale_second");
      parts.row_scales = layer.grid("weight_scale");
      parts.scales = layer.grid("weight_scale_second", Numbers::Float, {.columns = parts.group});
    }
    return parts;
  }

  WeightParts mxfp8() const { return mx_parts(layer, fp8_elements(layer), kE4M3InMxBlocks); }
  WeightParts w4a8_mxfp() const { return mx_parts(layer, fp4_elements(), kE4M3InMxBlocks); }
  WeightParts w4a4_mxfp4() const {
    ActivationFormat activations = kE4M3InMxBlocks;
    activations.e2m1 = true;
    return mx_parts(layer, fp4_elements(), activations);
  }
  WeightParts w4a16_mxfp4() const { return mx_parts(layer, fp4_elements(), {}); }

  bool expects(std::string_view part) const {
    return layer.has(part) || description.has(layer.name_of(part));
  }

  StoredElements int8_elements() const { return layer.elements("weight", Encoding::Int8); }
  StoredElements fp4_elements() const { return layer.elements("weight", Encoding::E2M1); }

  // Legacy files do not pack.
  StoredElements int4_elements(Packing packing) const {
    const bool is_packed = layer.take("weight").shape != layer.shape();
    return layer.elements("weight", Encoding::Int4, is_packed ? packing : Packing::CodePerByte);
  }

  // The header's group_size may be absent, or belong to other layers, so the scales' shape has the last word.
  int group_of(std::string_view part) const {
    const Tensor& scales = layer.take(part);
    if (scales.shape.size() != layer.shape().size() || scales.shape.back() <= 1) return 0;
    const std::int64_t groups = scales.shape.back();
    const std::int64_t columns = layer.shape().back();
    const int declared = description.integer("group_size", 0);
    if (declared > 0 && ceil_div<std::int64_t>(columns, declared) == groups) return declared;
    if (columns % groups != 0) {
      scales.reject(fmt::format("has {} groups, which do not divide {} inputs", groups, columns));
    }
    return static_cast<int>(columns / groups);
  }

  WeightParts scaled(StoredElements elements) const {
    const int group = group_of(layer.scale_part());
    return {std::move(elements), group, layer.grid(layer.scale_part(), Numbers::Float, {.columns = group})};
  }

  StoredGrid offsets(int group) const {
    return layer.grid("weight_offset", Numbers::Float, {.columns = group});
  }

  WeightParts symmetric(StoredElements elements, ActivationFormat activations) const {
    WeightParts parts = scaled(std::move(elements));
    parts.activations = activations;
    if (layer.has("weight_offset")) parts.null_zeros = offsets(parts.group);
    return parts;
  }

  WeightParts weight_only(StoredElements elements) const {
    WeightParts parts = scaled(std::move(elements));
    parts.zeros = offsets(parts.group);
    // Zero points that are all 0 are dropped. Groups and experts have too many to read while opening. Those
    // whose values are not at hand are taken to be 0, so that a forecast never asks for more memory than
    // start-up.
    if (parts.group == 0 && role != MatrixRole::Expert) {
      const Tensor& tensor = parts.zeros->tensor();
      const std::vector<float> zeros = read_numbers(tensor, Numbers::Float);
      if (!tensor.has_values() || std::ranges::count(zeros, 0.0F) == std::ssize(zeros)) parts.zeros.reset();
    }
    return parts;
  }
};

struct Type {
  std::string_view name;
  WeightParts (LayerReader::*read)() const;
};

constexpr std::array kTypes{
    Type{"W8A8", &LayerReader::w8a8},
    Type{"W8A8_DYNAMIC", &LayerReader::w8a8_dynamic},
    Type{"W8A8_MIX", &LayerReader::w8a8_mix},
    Type{"W8A16", &LayerReader::w8a16},
    Type{"W4A8_DYNAMIC", &LayerReader::w4a8_dynamic},
    Type{"W4A16", &LayerReader::w4a16},
    Type{"WFP8AFP8_DYNAMIC", &LayerReader::fp8_dynamic},  // as ModelSlim writes it
    Type{"W8A8FP8_DYNAMIC", &LayerReader::fp8_dynamic},   // as vllm-ascend registers it
    Type{"W8A8_MXFP8", &LayerReader::mxfp8},
    Type{"W4A8_MXFP", &LayerReader::w4a8_mxfp},
    Type{"W4A4_MXFP4", &LayerReader::w4a4_mxfp4},
    Type{"W4A16_MXFP4", &LayerReader::w4a16_mxfp4},
};

class ModelSlimDialect final : public Dialect {
 public:
  explicit ModelSlimDialect(Config description) : description_(std::move(description)) {
    if (description_.text("version", "1.0.0") != "1.0.0") {
      description_.reject("version", "only 1.0.0 and files without a version are supported");
    }
  }

  std::string_view name() const override { return "ModelSlim"; }
  bool answers_to(std::string_view method) const override { return method == "ascend"; }
  std::string_view file_stem() const override { return "quant_model_weight"; }

  bool adds_bias(const TensorStore& tensors, const std::string& bias) const override {
    return tensors.has(bias) || description_.has(bias);
  }

  bool rotates_draft_states() const override { return description_.flag("is_rot_used", false); }

  std::optional<std::string> cache_setting() const override {
    const std::string_view key =
        description_.spelling({"kv_cache_type", "indexer_quant_type", "fa_quant_type"});
    return description_.has(key) ? std::optional(fmt::format("{} in the description", key)) : std::nullopt;
  }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    const std::string packed = layer.name_of("weight_packed");
    const std::string& key = description_.has(packed) ? packed : layer.weight_name();
    const std::string type_name = description_.text(key, "FLOAT");
    const auto* type = std::ranges::find(kTypes, type_name, &Type::name);
    if (type == kTypes.end() && type_name != "FLOAT") {
      description_.reject(key, "this quantization type is not supported");
    }
    try {
      if (type == kTypes.end()) return float_matrix(layer);
      WeightParts parts = (LayerReader{layer, description_, role}.*type->read)();
      const bool includes_bias = parts.integer_bias.has_value();
      return {stored_weight(layer.weight_name(), std::move(parts)), type_name, includes_bias};
    } catch (const Error& fault) {
      fail("{} (the layer is {})", fault.what(),
           description_.has(key) ? "described as " + type_name : "not in the description");
    }
  }

 private:
  Config description_;
};

}  // namespace

std::optional<std::filesystem::path> find_modelslim_description(const std::filesystem::path& folder) {
  if (!std::filesystem::is_directory(folder)) return std::nullopt;
  if (std::filesystem::exists(folder / kModelSlimDescription)) return folder / kModelSlimDescription;
  std::optional<std::filesystem::path> found;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with("quant_model_description_") || !name.ends_with(".json")) continue;
    if (found) {
      fail("{}: both {} and {} describe weights; keep one", folder.string(), found->filename().string(),
           name);
    }
    found = entry.path();
  }
  return found;
}

std::unique_ptr<Dialect> make_modelslim_dialect(Config description) {
  return std::make_unique<ModelSlimDialect>(std::move(description));
}

}  // namespace moesaic
