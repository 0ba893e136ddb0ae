#include "checkpoint/writer/group_comparison.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint/writer/modelslim_layout.h"
#include "core/log.h"
#include "core/progress.h"

namespace moesaic {
namespace {

constexpr std::array kComparedGroups{128, 32};
constexpr std::size_t kSampledMatrices = 64;
constexpr int kSampledRows = 32;

// Returns the positions of the sample among `count` matrices. Steps of the golden ratio spread evenly, and do
// not fall in step with the kinds of matrix that repeat in each layer.
std::vector<std::size_t> sample_positions(std::size_t count) {
  constexpr double kGoldenFraction = 0.6180339887498949;
  std::vector<std::size_t> positions(std::min(count, kSampledMatrices));
  for (std::size_t index = 0; index < positions.size(); ++index) {
    const double fraction = std::fmod(static_cast<double>(index) * kGoldenFraction, 1);
    positions[index] =
        count <= kSampledMatrices ? index : static_cast<std::size_t>(fraction * static_cast<double>(count));
  }
  return positions;
}

std::vector<float> read_row(const WeightSource& weight, int row) {
  WeightBlock block;
  block.read(weight, row, 1);
  std::vector<float> values(weight.info().columns);
  block.dequantize(weight.info(), 0, values.data());
  return values;
}

// Returns the root of the squared error over the squared weights.
double sampled_error(const Scheme& scheme, const std::vector<TakenMatrix>& sources) {
  double squared_error = 0;
  double squared_weights = 0;
  for (const std::size_t position : sample_positions(sources.size())) {
    const TakenMatrix& source = sources[position];
    const Weight quantized = apply_scheme(scheme, source.weight, source.role);
    const int rows = source.weight->info().rows;
    for (int row = 0; row < rows; row += std::max(1, rows / kSampledRows)) {
      const std::vector<float> exact = read_row(*source.weight, row);
      const std::vector<float> rounded = read_row(*quantized, row);
      for (std::size_t column = 0; column < exact.size(); ++column) {
        squared_error += std::pow(double{rounded[column]} - exact[column], 2);
        squared_weights += std::pow(double{exact[column]}, 2);
      }
    }
  }
  return squared_weights > 0 ? std::sqrt(squared_error / squared_weights) : 0;
}

std::uint64_t written_bytes(const Scheme& scheme, const std::vector<TakenMatrix>& sources) {
  std::uint64_t bytes = 0;
  for (const TakenMatrix& source : sources) {
    const Weight quantized = apply_scheme(scheme, source.weight, source.role);
    const WeightLayout layout = modelslim_layout(source.name, source.shape, quantized);
    for (const TensorLayout& tensor : layout.tensors) bytes += tensor.header.bytes();
  }
  return bytes;
}

std::string describe_cost(Scheme scheme, int group, const std::vector<TakenMatrix>& sources) {
  scheme.int4_group = group;
  return fmt::format("an error of {:.1f}%, and {} on disk", 100 * sampled_error(scheme, sources),
                     format_file_size(written_bytes(scheme, sources)));
}

}  // namespace

void log_cost_of_whole_rows(const Scheme& scheme, const std::vector<TakenMatrix>& sources,
                            const std::vector<TakenMatrix>& quantized) {
  std::vector<TakenMatrix> narrowed;
  for (std::size_t index = 0; index < sources.size(); ++index) {
    if (quantized[index].weight->info().format.encoding == Encoding::Int4) narrowed.push_back(sources[index]);
  }
  if (scheme.int4_group != 0 || narrowed.empty()) return;

  log::info(
      "One scale for each row gives the 4-bit weights {} (RMS error over RMS weight, sampled from {} of {} "
      "matrices)",
      describe_cost(scheme, 0, narrowed), std::min(narrowed.size(), kSampledMatrices), narrowed.size());
  bool has_groups = false;
  for (const int group : kComparedGroups) {
    const auto divides = [&](const TakenMatrix& matrix) { return matrix.shape.back() % group == 0; };
    if (!std::ranges::all_of(narrowed, divides)) continue;
    log::info("--group-size {} would give {}", group, describe_cost(scheme, group, narrowed));
    has_groups = true;
  }
  if (has_groups) log::info("moesaic serves groups, but vllm-ascend after v0.25 does not load them");
}

}  // namespace moesaic
