#include "checkpoint/writer/recipe.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "checkpoint/dialects/vllm_modules.h"
#include "core/error.h"
#include "core/log.h"
#include "program/weights/weight_views.h"

namespace moesaic {
namespace {

// These return the two sides of a layer name's last dot.
std::string parent_of(const std::string& layer) { return layer.substr(0, layer.rfind('.')); }
std::string leaf_of(const std::string& layer) { return layer.substr(layer.rfind('.') + 1); }

// A `gate_up_proj` has the gate's rows first. It and `down_proj` may have a leading axis of experts.
void unfuse(const TakenMatrix& matrix, std::vector<TakenMatrix>& unfused) {
  const std::string layer = layer_of(matrix.name);
  std::vector<std::string> leaves{leaf_of(layer)};
  if (leaves.front() == "gate_up_proj") {
    leaves = {"gate_proj", "up_proj"};
  } else if (leaves.front() != "down_proj") {
    unfused.push_back(matrix);
    return;
  }
  const bool stacked = matrix.shape.size() == 3;
  const WeightInfo& whole = matrix.weight->info();
  const auto rows = static_cast<int>(matrix.shape[stacked ? 1 : 0] / std::ssize(leaves));
  for (int expert = 0, first_row = 0; first_row < whole.rows; ++expert) {
    for (const std::string& leaf : leaves) {
      TakenMatrix& part = unfused.emplace_back(matrix);
      part.name =
          fmt::format("{}.{}{}.weight", parent_of(layer), stacked ? fmt::format("{}.", expert) : "", leaf);
      part.shape = {rows, whole.columns};
      part.weight = slice_rows(matrix.weight, first_row, rows);
      first_row += rows;
    }
  }
}

// Returns the module in which vLLM holds a matrix. All members of one must have the same type.
std::string fused_module_of(const TakenMatrix& matrix) {
  const std::string layer = layer_of(matrix.name);
  const std::string parent = parent_of(layer);
  if (matrix.role == MatrixRole::Expert) return matrix.shape.size() == 3 ? parent : parent_of(parent);
  return fmt::format("{}.{}", parent, fused_name_of(leaf_of(layer)));
}

bool matches(const std::string& pattern, const TakenMatrix& matrix) {
  return fnmatch(pattern.c_str(), layer_of(matrix.name).c_str(), 0) == 0;
}

std::set<std::string> find_skipped_modules(const std::vector<std::string>& patterns,
                                           const std::vector<TakenMatrix>& matrices) {
  std::set<std::string> modules;
  for (const std::string& pattern : patterns) {
    bool matched = false;
    for (const TakenMatrix& matrix : matrices) {
      if (!matches(pattern, matrix)) continue;
      modules.insert(fused_module_of(matrix));
      matched = true;
    }
    if (!matched) {
      fail("--skip {}: no layer matches; a pattern must cover a whole name, such as {}", pattern,
           layer_of(matrices[matrices.size() / 2].name));
    }
  }
  return modules;
}

Encoding encoding_of(const TakenMatrix& matrix) { return matrix.weight->info().format.encoding; }

// MXFP4 can only be the source's, since no scheme writes it.
bool is_quantized_by_scheme(const TakenMatrix& matrix) {
  return !float_type_of(encoding_of(matrix)) && encoding_of(matrix) != Encoding::E2M1;
}

}  // namespace

std::string layer_of(const std::string& tensor) {
  return tensor.ends_with(".weight") ? parent_of(tensor) : tensor;
}

std::vector<TakenMatrix> unfuse_matrices(const std::vector<TakenMatrix>& sources) {
  std::vector<TakenMatrix> matrices;
  for (const TakenMatrix& matrix : sources) {
    if (matrix.role != MatrixRole::OnDisk) unfuse(matrix, matrices);
  }
  return matrices;
}

std::vector<TakenMatrix> apply_recipe(const Recipe& recipe, const std::vector<TakenMatrix>& sources) {
  std::vector<TakenMatrix> matrices = unfuse_matrices(sources);
  const std::set<std::string> skipped = find_skipped_modules(recipe.skip, matrices);

  std::vector<std::string> taken_along;
  for (TakenMatrix& matrix : matrices) {
    if (!skipped.contains(fused_module_of(matrix))) {
      matrix.weight = apply_scheme(recipe.scheme, std::move(matrix.weight), matrix.role);
      continue;
    }
    // ModelSlim has a type for MXFP4 with float inputs, but none for FP8 in blocks.
    if (encoding_of(matrix) == Encoding::E4M3) matrix.weight = dequantize(std::move(matrix.weight));
    if (std::ranges::none_of(recipe.skip, [&](const std::string& skip) { return matches(skip, matrix); }))
      taken_along.push_back(layer_of(matrix.name));
  }
  if (std::ranges::none_of(matrices, is_quantized_by_scheme)) fail("--skip leaves nothing to quantize");
  if (!taken_along.empty()) {
    log::info("--skip: the members of a fused module must be alike, so {} more stay float, such as {}",
              taken_along.size(), taken_along.front());
  }
  return matrices;
}

void unfuse_vector(const Tensor& vector, std::vector<Tensor>& unfused) {
  if (!vector.name.ends_with(".gate_up_proj.bias")) {
    unfused.push_back(vector);
    return;
  }
  Tensor half = vector;
  half.shape.back() /= 2;
  for (const char* leaf : {"gate_proj", "up_proj"}) {
    half.name = fmt::format("{}.{}.bias", parent_of(parent_of(vector.name)), leaf);
    unfused.push_back(half);
    half.offset += half.size() * half.element_bytes();
  }
}

std::vector<std::string> find_caveats(const Recipe& recipe, const std::vector<TakenMatrix>& matrices,
                                      const std::vector<Tensor>& copied) {
  const auto has_int4 = [&](MatrixRole role) {
    return std::ranges::any_of(matrices, [&](const TakenMatrix& matrix) {
      return matrix.role == role && encoding_of(matrix) == Encoding::Int4;
    });
  };
  const auto is_stacked = [](const TakenMatrix& matrix) { return matrix.shape.size() == 3; };
  const auto has_bias = [](const TakenMatrix& matrix) { return matrix.weight->info().has_bias; };
  std::vector<std::string> caveats;
  if (has_int4(MatrixRole::Dense))
    caveats.emplace_back("--4bit-dense: vllm-ascend after v0.25 does not load W4A8 outside the experts");
  if (has_int4(MatrixRole::Dense) || has_int4(MatrixRole::Expert)) {
    if (recipe.scheme.int4_group != 0)
      caveats.emplace_back("--group-size: vllm-ascend after v0.25 does not load W4A8 in groups");
  } else if (recipe.scheme.experts == Encoding::Int4) {
    caveats.emplace_back(
        "no weight gets 4 bits, since there are no experts to quantize; --4bit-dense gives them to dense "
        "layers");
  }
  if (std::ranges::any_of(matrices, is_stacked)) {
    caveats.emplace_back(
        "this model's experts stay stacked in one tensor, but vllm-ascend looks up their type expert by "
        "expert");
  }
  if (std::ranges::any_of(matrices, has_bias))
    caveats.emplace_back("this model's experts have biases, and vllm-ascend runs it only in bf16");
  const auto is_renamed = [](const TakenMatrix& matrix) {
    return matrix.name.ends_with("hc_head.hc_fn") || matrix.name.ends_with("indexer.q_proj.weight");
  };
  if (const auto renamed = std::ranges::find_if(matrices, is_renamed); renamed != matrices.end()) {
    caveats.push_back(fmt::format(
        "vllm-ascend needs this model's published names, and not those of transformers, such as {}",
        renamed->name));
  }
  const auto is_quantized = [](const Tensor& tensor) { return tensor.dtype.starts_with("F8_"); };
  if (const auto quantized = std::ranges::find_if(copied, is_quantized); quantized != copied.end()) {
    caveats.push_back(fmt::format(
        "vllm-ascend does not load FP8 tensors that are copied unchanged, such as {}", quantized->name));
  }
  return caveats;
}

}  // namespace moesaic
