#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/matmul_kernel.h"
#include "backend/cpu/ops/split_k.h"
#include "core/error.h"

namespace moesaic::cpu {
namespace {

// This many tasks let the threads finish together; more would break up the streams of weights.
constexpr int kTasksPerThread = 8;
constexpr int kMaxSlices = 4;
// With fewer tasks for each thread than this, they must divide evenly, since stealing cannot level them.
constexpr int kLevellingTasks = 4;
constexpr std::size_t kMaxPrefetchedScales = 4096;  // bytes, for one task
constexpr std::size_t kGoodTaskBytes = std::size_t{256} << 10;
constexpr std::size_t kMinTaskBytes = std::size_t{32} << 10;  // applies if a thread would otherwise idle
// From this many rows on, a kernel first packs them, which takes as long as multiplying them by a few strips.
constexpr int kPackedRows = 8;
constexpr int kGoodPackedStrips = 32;

std::optional<Fp8Layout> fp8_layout_of(const Buffer& input) {
  return input.format == RowFormat::Fp8 ? std::optional(input.fp8_layout()) : std::nullopt;
}

// A router's inputs are never rounded: it is small, and its rounding could decide between two experts.
bool may_round_inputs(const Binder& binder, BufferId output) {
  return binder.rounds_matmul_inputs && !is_router(binder.plan, output);
}

// An epilogue is what a GatedMatmul does with its products.
struct Epilogue {
  Gating gating = Gating::None;
  float gating_limit = 0;
  std::vector<ActivationFormat> output_formats;
};

Gating gating_for(BinaryKind activation) {
  if (activation == BinaryKind::SwiGlu) return Gating::SwiGlu;
  if (activation == BinaryKind::SwiGluOai) return Gating::SwiGluOai;
  if (activation == BinaryKind::SwiGluClamped) return Gating::SwiGluClamped;
  fail("the CPU's gated matmul has no {} activation", definition_of(activation).name);
}

// Runs Matmul, GatedMatmul and HeadMatmul, whose groups are heads that all have every row. Each group's rows
// are cut into blocks, and a task is one block times a range of strips, so that one busy expert cannot idle
// the other threads.
//
// When a GatedMatmul quantizes its result, a strip cannot know its rows' maxima. The tasks of a block leave
// their SwiGLU values in a block of pooled scratch, and the last to finish quantizes the rows from there.
//
// The kernels multiply int8 or f32 rows. A thread decodes a block of FP8 rows into its own scratch, once for
// all its consecutive tasks that have those rows.
class BoundMatmul final : public BoundOp {
 public:
  BoundMatmul(Binder& binder, BufferId input, BufferId output, const std::optional<op::Groups>& groups,
              std::vector<const StripMatrix*> matrices, Epilogue epilogue = {})
      : kernels_(binder.kernels),
        pool_(binder.pool),
        matrices_(std::move(matrices)),
        shape_(*matrices_.front()),
        gating_(epilogue.gating),
        gating_limit_(epilogue.gating_limit),
        output_formats_(std::move(epilogue.output_formats)),
        int8_input_(binder.plan[input].format == RowFormat::Int8),
        fp8_input_(fp8_layout_of(binder.plan[input])),
        rows_(binder.plan[output].rows),
        input_(binder.view(input)),
        kernel_stride_(fp8_input_ ? row_stride(fp8_input_->width * sizeof(float)) : input_.stride),
        output_(binder.view(output)),
        output_type_(binder.float_type(output)),
        choice_(choose_matmul(kernels_, shape_.info(), int8_input_, may_round_inputs(binder, output))),
        max_block_rows_(max_block_rows(blocking_, kernel_stride_ / heads(groups), shape_.tiled())),
        kernel_(kernels_, choice_, binder.prefetch, shape_, max_block_rows_) {
    if (groups) offsets_ = binder.view(groups->offsets).row<std::int32_t>(0);
    if (groups && groups->source_rows) source_rows_ = binder.view(*groups->source_rows);
    binder.need_thread_scratch(kernel_.scratch_bytes() + (fp8_input_ ? max_block_rows_ * kernel_stride_ : 0));
    if (!output_formats_.empty()) {
      staged_stride_ = round_up(shape_.info().rows * sizeof(float), kCacheLine) + kCacheLine;
      pool_.need(max_block_rows_ * staged_stride_);
      staging_ =
          std::vector<Staging>(matrices_.size() + rows_.count(binder.plan.capacity) / blocking_.min_rows);
    }
  }

  int count_tasks(const RowCounts& counts, int threads) const override {
    return TaskList(*this, counts, threads).size();
  }

  void prefetch(const Worker& worker, Prefetcher& prefetcher) const override {
    TaskList tasks(*this, worker.counts, worker.threads);
    if (!shape_.tiled() || worker.first_task >= tasks.size()) return;
    const Task task = tasks.at(worker.first_task);
    prefetcher.fetch(matrices_[task.group]->strip(task.first_strip, nullptr),
                     (task.end_strip - task.first_strip) * shape_.strip_bytes());
  }

  void run(const Worker& worker) override {
    TaskList tasks(*this, worker.counts, worker.threads);
    Task last{};
    for_each_task(worker, tasks.size(), [&](int index) {
      Task task = tasks.at(index);
      task.same_rows = have_same_inputs(task, last);
      last = task;
      if (staging_.empty()) {
        multiply(task, {output_.row(task.first_row), output_.stride}, worker);
      } else {
        multiply_and_quantize(task, staging_[task.block], worker);
      }
    });
  }

 private:
  struct Task {
    int group, block;
    int first_row, end_row;
    int first_strip, end_strip;
    bool same_rows = false;  // this thread's last task had the same input rows
  };

  // A cut divides each block's strips among tasks.
  struct Cut {
    int parts = 1;   // tasks per block
    int slices = 1;  // smaller tasks in place of each thread's last one, so that all end together
    int unit = 1;    // strips that stay together, since the kernel streams them at once
  };

  // The list describes one step's tasks, and every thread makes its own.
  class TaskList {
   public:
    TaskList(const BoundMatmul& matmul, const RowCounts& counts, int threads)
        : offsets_(matmul.offsets_),
          strips_(matmul.shape_.strip_count()),
          total_rows_(matmul.rows_.count(counts)),
          block_rows_(matmul.choose_block_rows(total_rows_, threads)) {
      if (total_rows_ == 0) return;
      int blocks = 0;
      for (int group = 0; group < std::ssize(matmul.matrices_); ++group) blocks += blocks_in(group);
      if (blocks == 0) return;
      cut_ = matmul.choose_cut(blocks, offsets_ != nullptr ? total_rows_ / blocks : total_rows_, threads);
      whole_tasks_ = std::max(0, blocks * cut_.parts - threads);
      size_ = whole_tasks_ + (blocks * cut_.parts - whole_tasks_) * cut_.slices;
    }

    int size() const { return size_; }

    // The indices must not fall from one call to the next.
    Task at(int task) {
      const int block_slices = cut_.parts * cut_.slices;
      const int slices = task < whole_tasks_ ? cut_.slices : 1;
      const int slice = task + std::min(task, whole_tasks_) * (cut_.slices - 1);
      const int block = slice / block_slices;
      while (block >= first_block_ + blocks_in(group_)) first_block_ += blocks_in(group_++);
      const auto row_at = [&](int index) {
        return (offsets_ != nullptr ? offsets_[group_] : 0) +
               static_cast<int>(std::int64_t{rows_in(group_)} * (index - first_block_) / blocks_in(group_));
      };
      const auto strip_at = [&](int index) {
        const std::int64_t units = ceil_div(strips_, cut_.unit);
        return std::min(strips_, cut_.unit * static_cast<int>(units * index / block_slices));
      };
      return {group_,
              block,
              row_at(block),
              row_at(block + 1),
              strip_at(slice % block_slices),
              strip_at(slice % block_slices + slices)};
    }

   private:
    int rows_in(int group) const {
      return offsets_ != nullptr ? offsets_[group + 1] - offsets_[group] : total_rows_;
    }
    int blocks_in(int group) const {
      // Every thread goes through all the experts, so it seldom divides.
      const int rows = rows_in(group);
      return rows <= block_rows_ ? std::min(rows, 1) : ceil_div(rows, block_rows_);
    }

    const std::int32_t* const offsets_;
    const int strips_, total_rows_, block_rows_;
    Cut cut_;
    int whole_tasks_ = 0;  // those that are not sliced
    int size_ = 0;
    int group_ = 0;        // of the last task
    int first_block_ = 0;  // of that group
  };

  // Staging is a block's state while its tasks run. The last task resets it.
  struct alignas(kCacheLine) Staging {
    std::atomic<std::byte*> scratch{nullptr};
    std::atomic<int> strips_done{0};
  };

  std::size_t heads(const std::optional<op::Groups>& groups) const { return groups ? 1 : matrices_.size(); }

  // If every thread copies all of a block's rows, then with many threads a block is no higher than a thread's
  // part of the outputs is wide.
  int choose_block_rows(int total_rows, int threads) const {
    if (!blocking_.copies_rows) return max_block_rows_;
    const double outputs_per_thread =
        1.0 * total_rows * shape_.strip_count() * kStripVectors * kernels_.lanes / threads;
    return std::min(max_block_rows_,
                    block_rows_near(blocking_, static_cast<std::size_t>(std::sqrt(outputs_per_thread))));
  }

  Cut choose_cut(int blocks, int rows_each, int threads) const {
    if (threads == 1) return {};
    const std::size_t bytes = shape_.strip_count() * shape_.strip_bytes();
    const auto parts_for = [&](int tasks, std::size_t task_bytes) {
      return static_cast<int>(std::min<std::size_t>(ceil_div(tasks, blocks), bytes / task_bytes));
    };
    const bool packed = (int8_input_ || blocking_.copies_rows) && rows_each >= kPackedRows;
    const std::size_t good_bytes = packed ? kGoodPackedStrips * shape_.strip_bytes() : kGoodTaskBytes;
    const int min_tasks = packed ? kTasksPerThread / 2 * threads : threads;
    const int wanted =
        std::max(parts_for(kTasksPerThread * threads, good_bytes), parts_for(min_tasks, kMinTaskBytes));
    const int strips = shape_.strip_count();
    // A task has a single strip only if threads would otherwise idle.
    const int max_parts = std::clamp(ceil_div(threads, blocks), ceil_div(strips, 2), strips);
    int parts = std::clamp(wanted, 1, max_parts);
    const int rounds = blocks * parts / threads;
    const bool must_be_even = rounds < kLevellingTasks;
    if (must_be_even && rounds > 0 && rounds * threads % blocks == 0) parts = rounds * threads / blocks;

    const auto suits = [&](int unit) {
      const int units = strips / parts / unit;
      return units > 0 && (!must_be_even || units >= kLevellingTasks || strips % (parts * unit) == 0);
    };
    if (!suits(kMaxStreams)) return {.parts = parts, .unit = suits(2) ? 2 : 1};
    const int slices = std::min(strips / parts / kMaxStreams, static_cast<int>(bytes / parts / good_bytes));
    return {parts, std::clamp(slices, 1, kMaxSlices), kMaxStreams};
  }

  int source_row(int row) const {
    return source_rows_.data != nullptr ? *source_rows_.row<std::int32_t>(row) : row;
  }

  // Different experts can have the same inputs, as all do in a batch of one token. Heads never have, because
  // each reads its own columns.
  bool have_same_inputs(const Task& a, const Task& b) const {
    if (a.end_row - a.first_row != b.end_row - b.first_row) return false;
    if (a.group == b.group) return a.first_row == b.first_row;
    if (source_rows_.data == nullptr) return false;
    for (int i = 0; i < a.end_row - a.first_row; ++i) {
      if (source_row(a.first_row + i) != source_row(b.first_row + i)) return false;
    }
    return true;
  }

  // Returns the input of an output row, in the form that the kernel reads.
  const std::byte* kernel_row(const Task& task, int row, const Worker& worker) const {
    const std::byte* stored = input_.row(source_row(row));
    if (!fp8_input_) return stored;
    std::byte* decoded = worker.scratch + kernel_.scratch_bytes() + (row - task.first_row) * kernel_stride_;
    if (!task.same_rows) kernels_.decode_fp8(*fp8_input_, stored, reinterpret_cast<float*>(decoded));
    return decoded;
  }

  void multiply(const Task& task, BufferView output, const Worker& worker) const {
    const std::size_t head = offsets_ != nullptr ? 0 : task.group;
    std::array<const std::byte*, kMaxBlockRows> rows;
    for (int row = task.first_row; row < task.end_row; ++row)
      rows[row - task.first_row] =
          kernel_row(task, row, worker) + head * shape_.info().columns * sizeof(float);
    const StripMatrix& matrix = *matrices_[task.group];
    // The kernels prefetch only the weights, and would stall at each strip's scales.
    if (const std::byte* scales = matrix.scales(task.first_strip))
      prefetch_range(scales,
                     std::min<std::size_t>(matrix.scales(task.end_strip) - scales, kMaxPrefetchedScales));
    const int strips_at_once = shape_.tiled() ? task.end_strip - task.first_strip : 1;
    for (int strip = task.first_strip; strip < task.end_strip; strip += strips_at_once) {
      const int column = strip * shape_.strip_outputs();
      MatmulBlock block = kernel_.block(matrix, strip, strips_at_once,
                                        std::span(rows).first(task.end_row - task.first_row), worker.scratch);
      block.same_rows = task.same_rows || strip > task.first_strip;
      block.gating = gating_;
      block.gating_limit = gating_limit_;
      block.output = output.data + (head * shape_.info().rows + column) * size_of(output_type_);
      block.output_stride = output.stride;
      block.output_type = output_type_;
      kernel_(block);
    }
  }

  void multiply_and_quantize(const Task& task, Staging& staging, const Worker& worker) {
    std::byte* scratch = staging.scratch.load();
    if (scratch == nullptr) {
      std::byte* mine = pool_.acquire(worker.thread);
      if (staging.scratch.compare_exchange_strong(scratch, mine)) {
        scratch = mine;
      } else {
        pool_.release(mine);
      }
    }
    const BufferView staged{scratch, staged_stride_};
    multiply(task, staged, worker);
    if ((staging.strips_done += task.end_strip - task.first_strip) < shape_.strip_count()) return;

    const ActivationFormat& format = output_formats_[output_formats_.size() > 1 ? task.group : 0];
    for (int row = task.first_row; row < task.end_row; ++row) {
      kernels_.quantize(format, staged.row<float>(row - task.first_row), shape_.info().rows,
                        output_.row(row));
    }
    staging.scratch = nullptr;
    staging.strips_done = 0;
    pool_.release(scratch);
  }

  const KernelSet& kernels_;
  ScratchPool& pool_;
  const std::vector<const StripMatrix*> matrices_;  // one for each group
  const StripMatrix& shape_;                        // the first matrix; all have its shape
  const Gating gating_;
  const float gating_limit_;
  const std::vector<ActivationFormat> output_formats_;
  const bool int8_input_;
  const std::optional<Fp8Layout> fp8_input_;
  const Rows rows_;
  const BufferView input_;
  const std::size_t kernel_stride_;  // bytes between the rows that the kernel reads
  const BufferView output_;
  const FloatType output_type_;
  const MatmulChoice choice_;
  const Blocking& blocking_ = choice_.blocking;
  const int max_block_rows_;
  const MatmulKernel kernel_;
  const std::int32_t* offsets_ = nullptr;
  BufferView source_rows_;
  std::size_t staged_stride_ = 0;
  std::vector<Staging> staging_;  // one for each block; empty unless the output is quantized
};

std::unique_ptr<BoundOp> bind_plain(Binder& binder, BufferId input, BufferId output,
                                    const std::optional<op::Groups>& groups,
                                    const std::vector<Weight>& weights) {
  std::vector<const StripMatrix*> matrices(weights.size());
  for (std::size_t i = 0; i < matrices.size(); ++i) matrices[i] = &binder.weights.add(weights[i]);
  return std::make_unique<BoundMatmul>(binder, input, output, groups, std::move(matrices));
}

}  // namespace

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Matmul& op) {
  if (op.groups) return bind_plain(binder, op.input, op.output, op.groups, op.weights);
  const StripMatrix& matrix = binder.weights.add(op.weights.front());
  if (std::unique_ptr<BoundOp> router = bind_split_router(binder, op, matrix)) return router;
  return with_integer_split(binder, op, matrix,
                            bind_plain(binder, op.input, op.output, std::nullopt, op.weights));
}

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::HeadMatmul& op) {
  return bind_plain(binder, op.input, op.output, std::nullopt, op.weights);
}

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::GatedMatmul& op) {
  Epilogue epilogue{gating_for(op.activation), op.activation_parameter, op.output_formats};
  std::vector<const StripMatrix*> matrices(op.gate.size());
  for (std::size_t i = 0; i < matrices.size(); ++i) matrices[i] = &binder.weights.add(op.gate[i], op.up[i]);
  return std::make_unique<BoundMatmul>(binder, op.input, op.output, op.groups, std::move(matrices),
                                       std::move(epilogue));
}

}  // namespace moesaic::cpu
