#include "backend/cpu/cpu_backend.h"

#include <chrono>
#include <deque>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/bound_graph.h"
#include "backend/cpu/ops/matmul_kernel.h"
#include "backend/cpu/peaks.h"
#include "backend/cpu/prefetch_tuning.h"
#include "core/memory/huge_pages.h"
#include "program/passes/passes.h"
#include "program/passes/stages.h"

namespace moesaic::cpu {
namespace {

// Fewer weights than this may stay in the caches, and load so quickly that tuning would be noticed.
constexpr std::size_t kMinStreamedBytes = std::size_t{256} << 20;
constexpr std::chrono::seconds kCollapseTime{10};

std::size_t padded_stride(const Buffer& buffer) {
  return buffer.role == BufferRole::Cache ? buffer.stride() : row_stride(buffer.row_bytes());
}

// This counts graph breaks too, which a plan leaves out.
std::vector<int> count_reads(const Program& program) {
  std::vector<int> reads(program.buffers.size());
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      for (const auto& [buffer, access] : operands_of(op))
        reads[static_cast<std::size_t>(buffer)] += access == Access::Write ? 0 : 1;
    }
  }
  return reads;
}

// A tied lm_head must be added before the embedding, which then finds its table there.
void add_tied_heads(const Plan& plan, PackedWeights& weights) {
  std::set<Weight> tables;
  plan.for_each_op([&](const Op& op) {
    if (const auto* embed = std::get_if<op::Embed>(&op)) tables.insert(embed->table);
  });
  plan.for_each_op([&](const Op& op) {
    const auto* matmul = std::get_if<op::Matmul>(&op);
    if (matmul != nullptr && tables.contains(matmul->weights.front())) weights.add(matmul->weights.front());
  });
}

}  // namespace

class CpuBackend::CpuExecutable final : public Executable {
 public:
  CpuExecutable(CpuBackend& backend, Plan plan, const std::vector<int>& reads, WeightLayout layout)
      : backend_(backend),
        plan_(std::move(plan)),
        memory_(plan_.bytes),
        weights_(*backend.instruction_set_.kernels, layout),
        pool_(backend.threads_.size()) {
    ThreadPool& threads = backend.threads_;
    Binder binder{plan_,    reads, memory_.data(), *backend.instruction_set_.kernels, backend.prefetch_,
                  weights_, pool_, threads.size(), backend.rounds_matmul_inputs_};
    add_tied_heads(plan_, weights_);
    for (const std::vector<Stage>& stages : plan_.graphs)
      graphs_.emplace_back(binder, stages, threads, backend.mode_);

    pool_.allocate();
    scratch_stride_ = round_up(binder.thread_scratch_bytes, kCacheLine);
    scratch_ = MappedBuffer(scratch_stride_ * threads.size());
    weights_.load(threads);
    backend.prepare_streaming(weights_);
  }

  BufferView view(BufferId buffer) override { return plan_.view(memory_.data(), buffer); }
  DeviceAccess* device() override { return nullptr; }

  Event launch(GraphId graph, const RowCounts& counts) override {
    graphs_[static_cast<std::size_t>(graph)].launch(counts, {scratch_.data(), scratch_stride_},
                                                    backend_.profile_);
    return {};
  }

 private:
  const CpuBackend& backend_;
  const Plan plan_;
  MappedBuffer memory_;
  PackedWeights weights_;
  ScratchPool pool_;
  MappedBuffer scratch_;
  std::size_t scratch_stride_ = 0;
  std::deque<BoundGraph> graphs_;
};

CompiledProgram CpuBackend::compile(Program program, const RowCounts& capacity,
                                    const CompileOptions& options) {
  assign_types(program, FloatType::F32);
  if (options.fuse)
    fuse_gated_matmuls(program, {BinaryKind::SwiGlu, BinaryKind::SwiGluOai, BinaryKind::SwiGluClamped});
  Plan plan = plan_in_stages(program, capacity, padded_stride);

  const std::size_t scratch =
      threads_.size() * matmul_bytes_per_thread(plan, *instruction_set_.kernels, rounds_matmul_inputs_);
  CompiledProgram compiled{
      .program = std::move(program), .fused = options.fuse, .buffer_bytes = plan.bytes + scratch};
  compiled.load = [this, plan = std::move(plan), reads = count_reads(compiled.program),
                   layout = options.layout]() mutable {
    return std::make_unique<CpuExecutable>(*this, std::move(plan), reads, layout);
  };
  return compiled;
}

void CpuBackend::prepare_streaming(const PackedWeights& weights) {
  const std::vector<const StripMatrix*> matrices = weights.tiled_matrices();
  std::vector<std::span<const std::byte>> regions;
  std::size_t bytes = 0;
  for (const StripMatrix* matrix : matrices) bytes += regions.emplace_back(matrix->tiles()).size();
  if (bytes < kMinStreamedBytes) return;
  collapse_into_huge_pages(regions, kCollapseTime);
  if (!tunes_prefetch_) return;
  static const PrefetchPolicy fastest =
      measure_prefetch_policy(*instruction_set_.kernels, matrices, threads_, rounds_matmul_inputs_);
  prefetch_ = fastest;
  prefetch_measured_ = true;
}

WeightStreaming CpuBackend::weight_streaming() const {
  return {prefetch_.several_streams ? kMaxStreams : 1, prefetch_.ahead, prefetch_measured_};
}

// The threads may be those of several ranks, so they get a pool of their own, pinned if this one is.
Peaks CpuBackend::measure_peaks(int threads) const {
  ThreadPool pool(threads);
  std::vector<ThreadPlace> places = spread_threads(threads, this_machine().allowed_cores);
  if (!places.empty() && !threads_.places().front().hardware_threads.empty()) pool.place(std::move(places));
  return cpu::measure_peaks(*instruction_set_.kernels, prefetch_, pool);
}

constinit const Device kDevice{
    .name = "cpu",
    .is_host = true,
    .has_f32_cache = true,
    .lm_head_rows = 64,  // AMX multiplies these in less time than it reads the weights
    .make_backend = [](const BackendOptions& options) -> std::unique_ptr<Backend> {
      auto backend = std::make_unique<CpuBackend>(find_instruction_set(options.isa), options.threads,
                                                  options.launch_mode);
      if (options.round_matmul_inputs) backend->round_matmul_inputs();
      return backend;
    }};

}  // namespace moesaic::cpu
