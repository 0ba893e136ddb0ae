#include "backend/cuda/binder.h"
#include "backend/cuda/hopper/hopper_matmul.h"
#include "backend/cuda/kernels/matmul/matmul.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

constexpr int kMaxGridRows = 65535;

// A product is what the three matmul ops have in common.
struct Product {
  BufferId input, output;
  const std::vector<Weight>& weights;
  std::optional<op::Groups> groups;
  int heads = 1;
  const op::GatedMatmul* gated = nullptr;

  bool quantizes() const { return gated != nullptr && !gated->output_formats.empty(); }
};

Product product_of(const op::Matmul& op) { return {op.input, op.output, op.weights, op.groups}; }
Product product_of(const op::GatedMatmul& op) { return {op.input, op.output, op.gate, op.groups, 1, &op}; }
Product product_of(const op::HeadMatmul& op) {
  return {op.input, op.output, op.weights, {}, static_cast<int>(op.weights.size())};
}

// These are the scratch rows of a product. A buffer that it does not need has no width.
struct Staging {
  Staging(const Plan& plan, const Product& product) {
    const Weight& weight = product.weights.front();
    if (plan[product.input].format != RowFormat::Int8) {
      parts = bf16_parts_for(weight->info().activations);
      split = {"", plan[product.input].rows, RowFormat::Bf16,
               product.heads * parts * shape_of(weight).steps() * kStepInputs};
    }
    if (product.quantizes())
      unquantized = {"", plan[product.output].rows, RowFormat::F32, weight->info().rows};
  }

  std::size_t bytes(const Plan& plan) const {
    return split.bytes(plan.capacity) + unquantized.bytes(plan.capacity);
  }

  int parts = 0;
  Buffer split, unquantized;
};

DeviceRows take_rows(Binder& binder, const Buffer& buffer) {
  return {binder.take_scratch(buffer.bytes(binder.plan.capacity)), buffer.stride(), buffer.width,
          buffer.format};
}

const TiledMatrix* matrix_table(Binder& binder, const Product& product) {
  std::vector<Weight> weights;
  for (std::size_t i = 0; i < product.weights.size(); ++i) {
    weights.push_back(product.weights[i]);
    if (product.gated != nullptr) weights.push_back(product.gated->up[i]);
  }
  return binder.weights.table(weights);
}

GatedActivation activation_of(const op::GatedMatmul& op) {
  switch (op.activation) {
    case BinaryKind::SwiGlu: return GatedActivation::swiglu();
    case BinaryKind::SwiGluOai: return GatedActivation::swiglu_oai(op.activation_parameter);
    case BinaryKind::SwiGluClamped: return GatedActivation::swiglu_clamped(op.activation_parameter);
    default: fail("--device cuda: the gated matmul has no {} activation", definition_of(op.activation).name);
  }
}

Launch bind_product(Binder& binder, const Product& product) {
  const Plan& plan = binder.plan;
  const Rows input_rows = plan[product.input].rows;
  const Rows output_rows = plan[product.output].rows;
  const int row_capacity = output_rows.count(plan.capacity);
  const int experts = product.groups ? static_cast<int>(product.weights.size()) : 0;
  if (max_row_tiles(row_capacity, experts, kBusyTileRows) > kMaxGridRows) {
    fail("--max-num-batched-tokens: {} tokens in a step may give a matmul {} rows, too many for a GPU",
         plan.capacity[RowDomain::Tokens], row_capacity);
  }

  const Staging staging(plan, product);
  MatmulArguments a{.rows = binder.live(output_rows),
                    .shape = shape_of(product.weights.front()),
                    .matrices = matrix_table(binder, product),
                    .heads = product.heads,
                    .gated = product.gated != nullptr,
                    .input = binder.rows(product.input),
                    .input_parts = staging.parts,
                    .output = binder.rows(product.output)};
  if (a.gated) a.activation = activation_of(*product.gated);
  if (product.groups) {
    a.offsets = binder.rows(product.groups->offsets);
    a.source_rows = binder.rows(product.groups->source_rows);
  }
  const DeviceRows split_rows = take_rows(binder, staging.split);
  a.unquantized = take_rows(binder, staging.unquantized);
  if (product.quantizes()) {
    a.output_formats = binder.constant(product.gated->output_formats);
    a.format_by_expert = product.gated->output_formats.size() > 1;
    a.arrivals = binder.constant(std::vector<int>(max_row_tiles(row_capacity, experts)));
  }
  if (staging.parts == 0) {
    return with_hopper_kernels(binder, a, output_rows, product.weights,
                               [=](const RowCounts& max_rows, cudaStream_t stream) {
                                 return launch_integer_matmul(a, output_rows.count(max_rows), stream);
                               });
  }

  const SplitArguments split{
      binder.live(input_rows),         a.shape, a.heads, staging.parts, a.input, split_rows,
      plan[product.input].fp8_layout()};
  a.input = split_rows;
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    const cudaError_t status = launch_split(split, input_rows.count(max_rows), stream);
    return status != cudaSuccess ? status : launch_float_matmul(a, output_rows.count(max_rows), stream);
  };
}

}  // namespace

Launch bind_op(Binder& binder, const op::Matmul& op) { return bind_product(binder, product_of(op)); }
Launch bind_op(Binder& binder, const op::GatedMatmul& op) { return bind_product(binder, product_of(op)); }
Launch bind_op(Binder& binder, const op::HeadMatmul& op) { return bind_product(binder, product_of(op)); }

std::size_t scratch_bytes(const Plan& plan, const op::Matmul& op) {
  return Staging(plan, product_of(op)).bytes(plan);
}
std::size_t scratch_bytes(const Plan& plan, const op::GatedMatmul& op) {
  return Staging(plan, product_of(op)).bytes(plan);
}
std::size_t scratch_bytes(const Plan& plan, const op::HeadMatmul& op) {
  return Staging(plan, product_of(op)).bytes(plan);
}

}  // namespace moesaic::cuda
