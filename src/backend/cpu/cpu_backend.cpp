#include "backend/cpu/cpu_backend.h"

#include <chrono>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/peaks.h"
#include "core/error.h"
#include "program/passes/passes.h"
#include "program/passes/stages.h"

namespace moesaic::cpu {
namespace {

std::size_t padded_stride(const Buffer& buffer) {
  return buffer.role == BufferRole::Cache ? buffer.stride() : row_stride(buffer.row_bytes());
}

std::unique_ptr<BoundOp> bind_outside_chain(Binder& binder, const Op& op) {
  return std::visit(
      [&](const auto& description) -> std::unique_ptr<BoundOp> {
        if constexpr (requires { bind_op(binder, description); }) {
          return bind_op(binder, description);
        } else {
          fail("the CPU back end runs this op only in a row chain");
        }
      },
      op);
}

}  // namespace

class CpuBackend::CpuExecutable final : public Executable {
 public:
  CpuExecutable(CpuBackend& backend, Plan plan, WeightLayout layout)
      : backend_(backend),
        threads_(backend.threads_),
        plan_(std::move(plan)),
        memory_(plan_.bytes),
        weights_(*backend.instruction_set_.kernels, layout),
        pool_(threads_.size()) {
    Binder binder{plan_, memory_.data(), *backend.instruction_set_.kernels, backend.prefetch_, weights_,
                  pool_, threads_.size()};
    for (const std::vector<Stage>& stages : plan_.graphs) graphs_.emplace_back(stages.size());
    // Matmuls come first, so that an embedding finds the tied lm_head that already holds its table.
    for_each_stage([&](const Stage& stage, BoundStage& bound) {
      for (const Op& op : stage.ops) bound.push_back({bind_outside_chain(binder, op), kind_of(op)});
    });
    for_each_stage([&](const Stage& stage, BoundStage& bound) {
      for (const RowChain& chain : stage.chains) {
        const std::size_t length = backend.mode_ == LaunchMode::Eager ? 1 : chain.ops.size();
        for (std::size_t first = 0; first < chain.ops.size(); first += length) {
          const std::span ops(&chain.ops[first], length);
          bound.push_back({bind_chain(binder, chain.rows, ops), kind_of(ops)});
          bound.back().op->set_thread_offset(static_cast<int>(bound.size()) - 1);
        }
      }
    });

    pool_.allocate();
    scratch_stride_ = round_up(binder.thread_scratch_bytes, kCacheLine);
    scratch_ = MappedBuffer(scratch_stride_ * threads_.size());
    weights_.load(threads_);
  }

  BufferView view(BufferId buffer) override { return plan_.view(memory_.data(), buffer); }
  DeviceAccess* device() override { return nullptr; }

  Event launch(GraphId graph, const RowCounts& counts) override {
    const std::vector<BoundStage>& stages = graphs_[static_cast<std::size_t>(graph)];
    if (stages.empty()) return {};
    counts_ = counts;
    if (backend_.mode_ == LaunchMode::Eager) {
      run_eagerly(stages);
    } else if (backend_.profile_ != nullptr) {
      run_and_time(stages, *backend_.profile_);
    } else {
      // The job captures no more than two pointers, which std::function holds without allocating.
      threads_.run([this, &stages](int thread) { walk(stages, thread, [](std::string_view) {}); });
      reset(stages.back());
    }
    return {};
  }

 private:
  struct LabelledOp {
    std::unique_ptr<BoundOp> op;
    std::string_view kind;  // for the profile
  };
  using BoundStage = std::vector<LabelledOp>;

  Worker worker(int thread) const {
    return {counts_, threads_.size(), thread, scratch_.data() + thread * scratch_stride_};
  }

  static void reset(const BoundStage& stage) {
    for (const LabelledOp& entry : stage) entry.op->reset();
  }

  // Calls `ended` with each op's kind, and with none after a barrier. Every stage but the last is reset on
  // the way, by the thread that the next stage is least likely to need.
  template <typename Ended>
  void walk(const std::vector<BoundStage>& stages, int thread, Ended ended) {
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      if (stage > 0) {
        threads_.synchronize();
        if (thread == threads_.size() / 2) reset(stages[stage - 1]);
        ended(std::string_view());
      }
      for (const LabelledOp& entry : stages[stage]) {
        entry.op->run(worker(thread));
        ended(entry.kind);
      }
    }
  }

  void run_and_time(const std::vector<BoundStage>& stages, Profile& profile) {
    using Clock = std::chrono::steady_clock;
    std::vector<Profile> profiles(threads_.size());
    threads_.run([&](int thread) {
      Profile own;
      const auto ended = [&, last = Clock::now()](std::string_view kind) mutable {
        const Clock::time_point start = std::exchange(last, Clock::now());
        (kind.empty() ? own.waiting_seconds : own.seconds[kind]) +=
            std::chrono::duration<double>(last - start).count();
      };
      walk(stages, thread, ended);
      profiles[thread] = std::move(own);
    });
    reset(stages.back());
    for (const Profile& own : profiles) {
      for (const auto& [kind, seconds] : own.seconds) profile.seconds[kind] += seconds / threads_.size();
      profile.waiting_seconds += own.waiting_seconds / threads_.size();
    }
    profile.barriers += std::ssize(stages) + 1;  // a job also starts and ends with one
  }

  void run_eagerly(const std::vector<BoundStage>& stages) {
    for (const BoundStage& stage : stages) {
      for (const LabelledOp& entry : stage)
        threads_.run([this, &entry](int thread) { entry.op->run(worker(thread)); });
      reset(stage);
    }
  }

  template <typename Visit>
  void for_each_stage(Visit visit) {
    for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
      for (std::size_t stage = 0; stage < graphs_[graph].size(); ++stage)
        visit(plan_.graphs[graph][stage], graphs_[graph][stage]);
    }
  }

  const CpuBackend& backend_;
  ThreadPool& threads_;
  const Plan plan_;
  MappedBuffer memory_;
  PackedWeights weights_;
  ScratchPool pool_;
  MappedBuffer scratch_;
  std::size_t scratch_stride_ = 0;
  std::vector<std::vector<BoundStage>> graphs_;
  RowCounts counts_;
};

CompiledProgram CpuBackend::compile(Program program, const RowCounts& capacity,
                                    const CompileOptions& options) {
  assign_types(program, FloatType::F32);
  if (options.fuse) fuse_gated_matmuls(program, {BinaryKind::SwiGlu, BinaryKind::SwiGluOai});
  Plan plan = plan_in_stages(program, capacity, padded_stride);

  CompiledProgram compiled{.program = std::move(program), .fused = options.fuse, .buffer_bytes = plan.bytes};
  compiled.load = [this, plan = std::move(plan), layout = options.layout]() mutable {
    return std::make_unique<CpuExecutable>(*this, std::move(plan), layout);
  };
  return compiled;
}

void CpuBackend::raise_peaks(Peaks& peaks, int threads) const {
  cpu::raise_peaks(peaks, *instruction_set_.kernels, threads);
}

constinit const Device kDevice{
    .name = "cpu",
    .is_host = true,
    .has_f32_cache = true,
    .lm_head_rows = 32,  // the lm_head is compute-bound by then, so more would gain little
    .make_backend = [](const BackendOptions& options) -> std::unique_ptr<Backend> {
      return std::make_unique<CpuBackend>(find_instruction_set(options.isa), options.threads,
                                          options.launch_mode);
    }};

}  // namespace moesaic::cpu
