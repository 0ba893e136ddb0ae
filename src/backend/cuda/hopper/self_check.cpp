#include "backend/cuda/hopper/self_check.h"

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/runtime.h"
#include "core/environment.h"
#include "core/log.h"

namespace moesaic::cuda::hopper {
namespace {

// This is vLLM's name for its kernel of the same kind.
constexpr std::string_view kKernelName = "CutlassInt8LinearKernel";
constexpr std::string_view kChecking =
    "checking CUTLASS's W8A8 kernel, which VLLM_DISABLED_KERNELS=CutlassInt8LinearKernel does without";

// A trial is a seeded problem on the device. Its last tiles are partial along every axis, and it has enough
// of them for each warpgroup of the GPU to move from one group to another.
class Trial {
 public:
  explicit Trial(int multiprocessors) : multiprocessors_(multiprocessors) {
    const int experts = std::max<int>(multiprocessors, kExpertRows.size());
    std::vector<std::int32_t> offsets{0};
    for (int expert = 0; expert < experts; ++expert)
      offsets.push_back(offsets.back() + kExpertRows[expert % kExpertRows.size()]);
    max_rows_ = offsets.back();
    offsets_ = {upload(offsets), 0, experts + 1, RowFormat::I32};
    matrices_ = reinterpret_cast<const TiledMatrix*>(upload(make_matrices(experts)));
    input_ = make_input();
    live_rows_ = reinterpret_cast<const int*>(upload(std::vector{max_rows_, max_rows_ / 4 | 1}));
    workspace_ = upload(std::vector<std::byte>(workspace_bytes(multiprocessors)));
  }

  // Returns what is wrong with the kernel, if anything.
  std::optional<std::string> judge(Int8GemmLauncher launch_gemm, bool grouped) {
    const Buffer result{.format = grouped ? RowFormat::Bf16 : RowFormat::F32, .width = kOutputs};
    const std::vector blank(max_rows_ * result.stride(), std::byte{0xFF});
    MatmulArguments a{.rows = {grouped ? live_rows_ : live_rows_ + 1},
                      .shape = shape_,
                      .matrices = matrices_,
                      .input = input_,
                      .input_columns = kInputs,
                      .offsets = grouped ? offsets_ : DeviceRows{},
                      .output = {upload(blank), result.stride(), result.width, result.format}};
    check(launch_integer_matmul(a, max_rows_, nullptr), "launching a kernel");
    const std::vector<std::byte> expected = download(a.output);

    a.output.data = upload(blank);
    const cudaError_t status = launch_gemm({a, max_rows_, multiprocessors_, workspace_}, nullptr);
    if (status != cudaSuccess) return fmt::format("does not launch ({})", cudaGetErrorString(status));
    const std::vector<std::byte> actual = download(a.output);
    // The rows that neither kernel should write are compared too.
    for (int row = 0; row < max_rows_; ++row) {
      const std::size_t start = row * result.stride();
      if (std::memcmp(&actual[start], &expected[start], result.row_bytes()) != 0)
        return fmt::format("gives wrong results in a {} matmul", grouped ? "grouped" : "dense");
    }
    return std::nullopt;
  }

 private:
  static constexpr int kOutputs = 2 * kTileSize + 11;
  static constexpr int kInputs = 3 * kTileSize + kTmaAlignment;
  // The experts' row counts repeat this pattern, in which one expert is absent.
  static constexpr std::array kExpertRows{kTileSize + 3, 0, 37, 70, 1, kTileSize + 1};
  static constexpr int kAbsentExpert = 3;

  // Each expert's weights are a window on one matrix, a weight tile further on than the last one's.
  std::vector<TiledMatrix> make_matrices(int experts) {
    const int rows = (shape_.weight_tiles() + experts) * kWeightTileRows;
    std::vector<std::byte> codes(rows * shape_.row_bytes());
    for (int row = 0; row < rows; ++row) fill_codes(&codes[row * shape_.row_bytes()]);
    std::byte* const elements = upload(codes);
    std::byte* const scales = upload(random_floats(rows));
    auto* const biases = reinterpret_cast<float*>(upload(random_floats(rows)));

    std::vector<TiledMatrix> matrices(experts);
    for (int expert = 0; expert < experts; ++expert) {
      if (expert % kExpertRows.size() == kAbsentExpert) continue;
      const int first = expert * kWeightTileRows;
      matrices[expert] = {.elements = elements + first * shape_.row_bytes(),
                          .scales = scales + first * sizeof(float),
                          .bias = expert % 2 == 0 ? biases + first : nullptr};
    }
    return matrices;
  }

  // No kernel should let the bytes behind a row's codes count, so they are not zero.
  DeviceRows make_input() {
    const std::size_t stride = Buffer{.format = RowFormat::Int8, .width = kInputs}.stride();
    std::vector rows(max_rows_ * stride, std::byte{0x55});
    for (std::byte* row = rows.data(); const float scale : random_floats(max_rows_)) {
      const Int8RowHeader header{scale, 1};
      std::memcpy(row, &header, sizeof header);
      fill_codes(row + sizeof header);
      row += stride;
    }
    return {upload(rows), stride, kInputs, RowFormat::Int8};
  }

  void fill_codes(std::byte* codes) {
    std::generate_n(codes, kInputs, [&] { return static_cast<std::byte>(random_()); });
  }

  std::vector<float> random_floats(int count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(0.001F, 0.02F)(random_);
    return values;
  }

  template <typename T>
  std::byte* upload(const std::vector<T>& values) {
    const std::size_t bytes = std::span(values).size_bytes();
    std::byte* const copy = blocks_.emplace_back(allocate_on_device(bytes)).get();
    check(cudaMemcpy(copy, values.data(), bytes, cudaMemcpyHostToDevice), kChecking);
    return copy;
  }

  std::vector<std::byte> download(const DeviceRows& rows) const {
    std::vector<std::byte> copy(max_rows_ * rows.stride);
    check(cudaMemcpy(copy.data(), rows.data, copy.size(), cudaMemcpyDeviceToHost), kChecking);
    return copy;
  }

  const int multiprocessors_;
  const TileShape shape_{{Encoding::Int8, ScaleType::F32}, kOutputs, kInputs};
  std::mt19937 random_{1};
  std::vector<DeviceBlock> blocks_;
  int max_rows_ = 0;
  const int* live_rows_ = nullptr;  // of the grouped matmul, and then of the dense one
  DeviceRows offsets_, input_;
  const TiledMatrix* matrices_ = nullptr;
  std::byte* workspace_ = nullptr;
};

bool passes_trial(Int8GemmLauncher launch_gemm, int device) {
  Trial trial(multiprocessor_count());
  for (const bool grouped : {false, true}) {
    if (const std::optional<std::string> fault = trial.judge(launch_gemm, grouped)) {
      log::warning("CUTLASS's W8A8 kernel {} on GPU {}, so the slower portable kernel runs instead", *fault,
                   device);
      return false;
    }
  }
  return true;
}

bool is_disabled() {
  const std::string names = environment::value({"VLLM_DISABLED_KERNELS"}).value_or("");
  return fmt::format(",{},", names).find(fmt::format(",{},", kKernelName)) != std::string::npos;
}

}  // namespace

Int8GemmLauncher checked_int8_gemm() {
  const Int8GemmLauncher launch_gemm = find_int8_gemm();
  if (launch_gemm == nullptr || is_disabled()) return nullptr;
  int device = 0;
  check(cudaGetDevice(&device), "starting");

  static std::mutex mutex;
  static std::map<int, std::map<Int8GemmLauncher, bool>> verdicts_by_device;
  const std::lock_guard lock(mutex);
  auto& verdicts = verdicts_by_device[device];
  if (!verdicts.contains(launch_gemm)) verdicts.emplace(launch_gemm, passes_trial(launch_gemm, device));
  return verdicts.at(launch_gemm) ? launch_gemm : nullptr;
}

}  // namespace moesaic::cuda::hopper
