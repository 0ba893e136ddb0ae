#include "backend/cpu/cpu_backend.h"

#include <vector>

#include "backend/cpu/step.h"
#include "core/error.h"

namespace moesaic::cpu {
namespace {

template <typename Description>
std::unique_ptr<Step> bind_if_whole(Binder& binder, const Description& op) {
  if constexpr (requires { bind_step(binder, op); }) {
    return bind_step(binder, op);
  } else {
    fail("the CPU back end runs this op only in a row chain");
  }
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Plan plan, WeightLayout layout, const KernelSet& kernels, ThreadPool& threads,
                Dispatch dispatch)
      : plan_(std::move(plan)),
        threads_(threads),
        dispatch_(dispatch),
        memory_(plan_.bytes),
        weights_(kernels, layout),
        // A thread may hold a block that it is filling, and another that it took in a race and gives back.
        pool_(2 * threads.size() + 1) {
    Binder binder{plan_, memory_.data(), kernels, weights_, pool_, threads.size()};
    for (const std::vector<Stage>& stages : plan_.lists) lists_.emplace_back(stages.size());
    // Matmuls come first, so that an embedding finds the tied head that already holds its table.
    for_each_stage([&](const Stage& stage, Steps& steps) {
      for (const Op& op : stage.ops) {
        steps.push_back(
            std::visit([&](const auto& description) { return bind_if_whole(binder, description); }, op));
      }
    });
    for_each_stage([&](const Stage& stage, Steps& steps) {
      for (const RowChain& chain : stage.chains) {
        const std::size_t length = dispatch == Dispatch::Eager ? 1 : chain.ops.size();
        for (std::size_t first = 0; first < chain.ops.size(); first += length)
          steps.push_back(bind_chain(binder, chain.rows, {&chain.ops[first], length}));
      }
    });

    pool_.allocate();
    scratch_stride_ = round_up(binder.thread_scratch_bytes, kCacheLine);
    scratch_ = PageBuffer(scratch_stride_ * threads.size());
    weights_.load(threads);
  }

  BufferView view(BufferId buffer) override { return plan_.view(memory_.data(), buffer); }

  void replay(ListId list, const RowCounts& counts) override {
    const std::vector<Steps>& stages = lists_[static_cast<std::size_t>(list)];
    counts_ = counts;
    for (const Steps& steps : stages) {
      for (const std::unique_ptr<Step>& step : steps) step->reset();
    }
    if (dispatch_ == Dispatch::Eager) {
      start_each(stages);
    } else {
      walk_together(stages);
    }
  }

 private:
  using Steps = std::vector<std::unique_ptr<Step>>;  // of one stage

  Worker worker(int thread) const {
    return {counts_, threads_.size(), scratch_.data() + thread * scratch_stride_};
  }

  // The jobs of these two capture no more than two pointers, which std::function holds without allocating.
  void walk_together(const std::vector<Steps>& stages) {
    threads_.run([this, &stages](int thread) {
      for (const Steps& steps : stages) {
        if (&steps != &stages.front()) threads_.synchronize();
        for (const std::unique_ptr<Step>& step : steps) step->run(worker(thread));
      }
    });
  }

  void start_each(const std::vector<Steps>& stages) {
    for (const Steps& steps : stages) {
      for (const std::unique_ptr<Step>& step : steps)
        threads_.run([this, &step](int thread) { step->run(worker(thread)); });
    }
  }

  template <typename Visit>
  void for_each_stage(Visit visit) {
    for (std::size_t list = 0; list < lists_.size(); ++list) {
      for (std::size_t stage = 0; stage < lists_[list].size(); ++stage)
        visit(plan_.lists[list][stage], lists_[list][stage]);
    }
  }

  const Plan plan_;
  ThreadPool& threads_;
  const Dispatch dispatch_;
  PageBuffer memory_;
  PackedWeights weights_;
  ScratchPool pool_;
  PageBuffer scratch_;
  std::size_t scratch_stride_ = 0;
  std::vector<std::vector<Steps>> lists_;
  RowCounts counts_;
};

}  // namespace

std::unique_ptr<Executable> CpuBackend::bind(Plan plan, WeightLayout layout) {
  return std::make_unique<CpuExecutable>(std::move(plan), layout, *instruction_set_.kernels, threads_,
                                         dispatch_);
}

}  // namespace moesaic::cpu
