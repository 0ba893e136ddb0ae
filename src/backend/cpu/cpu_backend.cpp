#include "backend/cpu/cpu_backend.h"

#include <chrono>
#include <utility>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "core/error.h"
#include "program/profile.h"

namespace moesaic::cpu {
namespace {

template <typename Description>
std::unique_ptr<BoundOp> bind_if_whole(Binder& binder, const Description& op) {
  if constexpr (requires { bind_op(binder, op); }) {
    return bind_op(binder, op);
  } else {
    fail("the CPU back end runs this op only in a row chain");
  }
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Plan plan, WeightLayout layout, const KernelSet& kernels, PrefetchPolicy prefetch,
                ThreadPool& threads, LaunchMode dispatch)
      : plan_(std::move(plan)),
        threads_(threads),
        dispatch_(dispatch),
        memory_(plan_.bytes),
        weights_(kernels, layout),
        pool_(threads.size()) {
    Binder binder{plan_, memory_.data(), kernels, prefetch, weights_, pool_, threads.size()};
    for (const std::vector<Stage>& stages : plan_.graphs) lists_.emplace_back(stages.size());
    // Matmuls come first, so that an embedding finds the tied head that already holds its table.
    for_each_stage([&](const Stage& stage, Steps& steps) {
      for (const Op& op : stage.ops) {
        const auto bind = [&](const auto& description) { return bind_if_whole(binder, description); };
        steps.push_back({std::visit(bind, op), kind_of(op)});
      }
    });
    for_each_stage([&](const Stage& stage, Steps& steps) {
      for (const RowChain& chain : stage.chains) {
        const std::size_t length = dispatch == LaunchMode::Eager ? 1 : chain.ops.size();
        for (std::size_t first = 0; first < chain.ops.size(); first += length) {
          const std::span ops(&chain.ops[first], length);
          steps.push_back({bind_chain(binder, chain.rows, ops), kind_of(ops)});
          steps.back().step->set_place(static_cast<int>(steps.size()) - 1);
        }
      }
    });

    pool_.allocate();
    scratch_stride_ = round_up(binder.thread_scratch_bytes, kCacheLine);
    scratch_ = MappedBuffer(scratch_stride_ * threads.size());
    weights_.load(threads);
  }

  BufferView view(BufferId buffer) override { return plan_.view(memory_.data(), buffer); }

  bool in_host_memory() const override { return true; }

  void share_out(std::size_t count, const std::function<void(std::size_t)>& body) override {
    threads_.for_each(count, [&body](std::size_t index, int /*thread*/) { body(index); });
  }

  void record_into(Profile* profile) override { profile_ = profile; }

  Event launch(GraphId graph, const RowCounts& counts) override {
    counts_ = counts;
    run(lists_[static_cast<std::size_t>(graph)]);
    return {};
  }

 private:
  struct TimedOp {
    std::unique_ptr<BoundOp> step;
    std::string_view kind;
  };
  using Steps = std::vector<TimedOp>;  // of one stage

  void run(const std::vector<Steps>& stages) {
    if (stages.empty()) return;
    if (dispatch_ == LaunchMode::Eager) return start_each(stages);
    if (profile_ != nullptr) return walk_and_time(stages);
    // These jobs capture no more than two pointers, which std::function holds without allocating.
    threads_.run([this, &stages](int thread) { walk(stages, thread, [](std::string_view) {}); });
    reset(stages.back());
  }

  Worker worker(int thread) const {
    return {counts_, threads_.size(), thread, scratch_.data() + thread * scratch_stride_};
  }

  static void reset(const Steps& steps) {
    for (const TimedOp& op : steps) op.step->reset();
  }

  // Calls `ended` with each op's kind, and with none after a barrier. Every stage but the last is reset on
  // the way, by the thread that the next is least likely to need.
  template <typename Ended>
  void walk(const std::vector<Steps>& stages, int thread, Ended ended) {
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      if (stage > 0) {
        threads_.synchronize();
        if (thread == threads_.size() / 2) reset(stages[stage - 1]);
        ended(std::string_view());
      }
      for (const TimedOp& op : stages[stage]) {
        op.step->run(worker(thread));
        ended(op.kind);
      }
    }
  }

  void walk_and_time(const std::vector<Steps>& stages) {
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
      for (const auto& [kind, seconds] : own.seconds) profile_->seconds[kind] += seconds / threads_.size();
      profile_->waiting_seconds += own.waiting_seconds / threads_.size();
    }
    profile_->barriers += std::ssize(stages) + 1;  // a job also starts and ends with one
  }

  void start_each(const std::vector<Steps>& stages) {
    for (const Steps& steps : stages) {
      for (const TimedOp& op : steps) threads_.run([this, &op](int thread) { op.step->run(worker(thread)); });
      reset(steps);
    }
  }

  template <typename Visit>
  void for_each_stage(Visit visit) {
    for (std::size_t graph = 0; graph < lists_.size(); ++graph) {
      for (std::size_t stage = 0; stage < lists_[graph].size(); ++stage)
        visit(plan_.graphs[graph][stage], lists_[graph][stage]);
    }
  }

  const Plan plan_;
  ThreadPool& threads_;
  const LaunchMode dispatch_;
  MappedBuffer memory_;
  PackedWeights weights_;
  ScratchPool pool_;
  MappedBuffer scratch_;
  std::size_t scratch_stride_ = 0;
  std::vector<std::vector<Steps>> lists_;
  RowCounts counts_;
  Profile* profile_ = nullptr;
};

}  // namespace

std::unique_ptr<Executable> CpuBackend::bind(Plan plan, WeightLayout layout) {
  return std::make_unique<CpuExecutable>(std::move(plan), layout, *instruction_set_.kernels, prefetch_,
                                         threads_, dispatch_);
}

}  // namespace moesaic::cpu
