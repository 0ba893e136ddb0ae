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
struct Scratch {
  Scratch(const Plan& plan, const Product& product) {
    const TileShape shape = shape_of(product.weights.front());
    const Buffer& input = plan[product.input];
    parts = staged_parts(shape, product.heads, input);
    if (parts > 0) {
      staged = {"", input.rows, input.format == RowFormat::Int8 ? RowFormat::Int8 : RowFormat::Bf16,
                parts * product.heads * shape.steps() * kStepInputs};
    }
    if (product.quantizes()) unquantized = {"", plan[product.output].rows, RowFormat::F32, shape.rows};
  }

  std::size_t bytes(const Plan& plan) const {
    return staged.bytes(plan.capacity) + unquantized.bytes(plan.capacity);
  }

  int parts = 0;
  Buffer staged, unquantized;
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

cudaError_t launch_matmul(const MatmulArguments& a, int rows, cudaStream_t stream) {
  if (a.input.format == RowFormat::Int8) return launch_integer_matmul(a, rows, stream);
  return a.input.format == RowFormat::Fp8 ? launch_fp8_matmul(a, rows, stream)
                                          : launch_bf16_matmul(a, rows, stream);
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

  const Scratch scratch(plan, product);
  MatmulArguments a{.rows = binder.live(output_rows),
                    .shape = shape_of(product.weights.front()),
                    .matrices = matrix_table(binder, product),
                    .heads = product.heads,
                    .gated = product.gated != nullptr,
                    .input = binder.rows(product.input),
                    .input_columns = product.weights.front()->info().columns,
                    .input_parts = std::max(scratch.parts, 1),
                    .fp8 = plan[product.input].fp8_layout(),
                    .output = binder.rows(product.output)};
  if (a.gated) a.activation = activation_of(*product.gated);
  if (product.groups) {
    a.offsets = binder.rows(product.groups->offsets);
    a.source_rows = binder.rows(product.groups->source_rows);
  }
  const DeviceRows staged = take_rows(binder, scratch.staged);
  a.unquantized = take_rows(binder, scratch.unquantized);
  if (product.quantizes()) {
    a.output_formats = binder.constant(product.gated->output_formats);
    a.format_by_expert = product.gated->output_formats.size() > 1;
    a.arrivals =
        binder.constant(std::vector<int>(max_row_tiles(row_capacity, experts, kTileTokens / a.input_parts)));
  }
  if (scratch.parts == 0) {
    const Launch portable = [=](const RowCounts& max_rows, cudaStream_t stream) {
      return launch_matmul(a, output_rows.count(max_rows), stream);
    };
    return a.input.format == RowFormat::Int8
               ? with_hopper_kernels(binder, a, output_rows, product.weights, portable)
               : portable;
  }

  const StagingArguments staging{
      binder.live(input_rows), a.shape, a.heads, scratch.parts, a.input, staged, a.fp8};
  a.input = staged;
  a.input_columns = a.shape.steps() * kStepInputs;
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    const cudaError_t status = launch_staging(staging, input_rows.count(max_rows), stream);
    return status != cudaSuccess ? status : launch_matmul(a, output_rows.count(max_rows), stream);
  };
}

}  // namespace

Launch bind_op(Binder& binder, const op::Matmul& op) { return bind_product(binder, product_of(op)); }
Launch bind_op(Binder& binder, const op::GatedMatmul& op) { return bind_product(binder, product_of(op)); }
Launch bind_op(Binder& binder, const op::HeadMatmul& op) { return bind_product(binder, product_of(op)); }

std::size_t scratch_bytes(const Plan& plan, const op::Matmul& op) {
  return Scratch(plan, product_of(op)).bytes(plan);
}
std::size_t scratch_bytes(const Plan& plan, const op::GatedMatmul& op) {
  return Scratch(plan, product_of(op)).bytes(plan);
}
std::size_t scratch_bytes(const Plan& plan, const op::HeadMatmul& op) {
  return Scratch(plan, product_of(op)).bytes(plan);
}

}  // namespace moesaic::cuda
