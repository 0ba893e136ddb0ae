#include "backend/cuda/fuse_rows.h"

#include <algorithm>

#include "backend/cuda/kernels/rows/add_norm.h"
#include "backend/cuda/kernels/rows/qk_norm_rope.h"

namespace moesaic::cuda {
namespace {

// A cursor goes through a chain's ops, in both of their forms.
class Cursor {
 public:
  Cursor(std::span<const Op> ops, std::span<const row::Op> lowered) : ops_(ops), lowered_(lowered) {}

  // Returns null unless the next op is of this kind.
  template <typename Description>
  const Description* peek() const {
    return taken_ < ops_.size() ? std::get_if<Description>(&ops_[taken_]) : nullptr;
  }
  template <typename Lowered>
  Lowered take() {
    return std::get<Lowered>(lowered_[taken_++]);
  }
  std::size_t taken() const { return taken_; }

 private:
  std::span<const Op> ops_;
  std::span<const row::Op> lowered_;
  std::size_t taken_ = 0;
};

class AddNormMatcher {
 public:
  AddNormMatcher(const Binder& binder, Cursor& cursor) : binder_(binder), cursor_(cursor) {}

  std::optional<row::AddNorm> match() {
    if (const auto* sum = cursor_.peek<op::MoeSum>()) {
      fused_.sum = cursor_.take<row::MoeSum>();
      advance(sum->output, fused_.sum.output);
    }
    while (fused_.addend_count < row::kMaxAddends && take_add()) {
    }
    if (values_.empty()) return std::nullopt;
    fused_.width = output_->width;
    if (fused_.width % row::kLaneColumns != 0 || fused_.width > row::kMaxAddNormWidth) return std::nullopt;
    take_norm();
    return fused_;
  }

 private:
  bool take_add() {
    const auto* add = cursor_.peek<op::Binary>();
    if (add == nullptr || add->kind != BinaryKind::Add ||
        binder_.plan[add->left].width != binder_.plan[add->right].width)
      return false;
    const bool adds_left = !values_.empty() && add->right == values_.back();
    if (!values_.empty() && !adds_left && add->left != values_.back()) return false;
    // The kernel loads the addends before it stores anything.
    if (std::ranges::count(values_, adds_left ? add->left : add->right) > 0) return false;
    const auto lowered = cursor_.take<row::Binary>();
    if (values_.empty()) fused_.input = lowered.left;
    row::AddNorm::Addend& addend = fused_.addends[fused_.addend_count++];
    addend = {adds_left ? lowered.left : lowered.right, lowered.output};
    advance(add->output, addend.output);
    return true;
  }

  void take_norm() {
    const auto* norm = cursor_.peek<op::RmsNorm>();
    if (norm == nullptr || norm->input != values_.back() || norm->length != fused_.width ||
        norm->subtracts_mean)
      return;
    fused_.norm = cursor_.take<row::RmsNorm>();
    advance(norm->output, fused_.norm.output);
    const auto* quantize = cursor_.peek<op::Quantize>();
    if (quantize == nullptr || quantize->input != values_.back() || quantize->offsets) return;
    fused_.quantize = cursor_.take<row::Quantize>();
    consume();
  }

  // The latest value has been read, and need not be stored if that was its only use.
  void consume() {
    if (output_ != nullptr && binder_.is_read_once(values_.back())) output_->data = nullptr;
  }

  void advance(BufferId value, DeviceRows& output) {
    consume();
    values_.push_back(value);
    output_ = &output;
  }

  const Binder& binder_;
  Cursor& cursor_;
  row::AddNorm fused_;
  std::vector<BufferId> values_;  // that the row has been so far
  DeviceRows* output_ = nullptr;  // of the latest
};

class QkNormRopeMatcher {
 public:
  QkNormRopeMatcher(const Binder& binder, Cursor& cursor) : binder_(binder), cursor_(cursor) {}

  std::optional<row::QkNormRope> match() {
    while (take_slice() || take_norm() || take_rope()) {
    }
    if (!take_cache_write() || std::ssize(parts_) > row::kMaxProjections) return std::nullopt;
    for (Part& part : parts_) {
      if (!fits_heads(part) || !is_independent(part)) return std::nullopt;
      part.fused.heads = binder_.plan[part.value].width / fused_.head_dim;
      fused_.projections[fused_.count++] = part.fused;
    }
    return fused_;
  }

 private:
  using Projection = row::QkNormRope::Projection;

  struct Part {
    BufferId value;  // its latest
    Projection fused;
  };

  // Returns the part whose value only this op reads, or else a new one that starts with the input.
  Part& part_of(BufferId input, const DeviceRows& rows) {
    const auto known = std::ranges::find(parts_, input, &Part::value);
    if (known != parts_.end() && binder_.is_read_once(input)) return *known;
    return parts_.emplace_back(Part{input, {.input = rows, .format = rows.format}});
  }

  bool take_slice() {
    const auto* slice = cursor_.peek<op::Slice>();
    if (slice == nullptr) return false;
    const auto [input, output, first] = cursor_.take<row::Slice>();
    parts_.push_back(
        {slice->output, {.input = input, .first_column = first, .format = output.format, .output = output}});
    return true;
  }

  bool take_norm() {
    const auto* norm = cursor_.peek<op::RmsNorm>();
    if (norm == nullptr || norm->subtracts_mean) return false;
    const auto lowered = cursor_.take<row::RmsNorm>();
    extend(part_of(norm->input, lowered.input), &Projection::norm, lowered, norm->output);
    return true;
  }

  bool take_rope() {
    const auto* rope = cursor_.peek<op::Rope>();
    if (rope == nullptr || std::ranges::count(parts_, rope->angles, &Part::value) > 0) return false;
    const auto lowered = cursor_.take<row::Rope>();
    extend(part_of(rope->input, lowered.input), &Projection::rope, lowered, rope->output);
    return true;
  }

  // The kernel norms a head at most once, and then rotates it at most once.
  template <typename Step>
  void extend(Part& part, Step Projection::* field, const Step& step, BufferId result) {
    is_in_order_ &= (part.fused.*field).output.data == nullptr && part.fused.rope.output.data == nullptr;
    part.fused.*field = step;
    part.fused.output = step.output;
    part.value = result;
  }

  bool take_cache_write() {
    if (cursor_.peek<op::CacheWrite>() == nullptr) return false;
    const op::CacheWrite& write = *cursor_.peek<op::CacheWrite>();
    fused_.write = cursor_.take<row::CacheWrite>();
    fused_.head_dim = write.spec.head_dim;
    for (const int index : {0, 1}) {
      Projection& cached = part_of(write.vectors[index], fused_.write.parts[index]).fused;
      cached.cache_part = index;
      cached.output = {};
    }
    return is_in_order_ && !write.spec.is_latent() && write.spec.compress_ratio == 1 &&
           fused_.head_dim % row::kLaneColumns == 0 && fused_.head_dim <= row::kNormPiece;
  }

  bool fits_heads(const Part& part) const {
    const Projection& p = part.fused;
    return p.first_column % row::kLaneColumns == 0 && binder_.plan[part.value].width % fused_.head_dim == 0 &&
           (p.norm.weight == nullptr || p.norm.length == fused_.head_dim) &&
           (p.rope.angles.data == nullptr || p.rope.head_dim == fused_.head_dim);
  }

  // The parts run side by side, so none may read what another writes, in place or not.
  bool is_independent(const Part& part) const {
    return std::ranges::none_of(parts_, [&](const Part& other) {
      return &other != &part && other.fused.output.data == part.fused.input.data;
    });
  }

  const Binder& binder_;
  Cursor& cursor_;
  row::QkNormRope fused_;
  std::vector<Part> parts_;
  bool is_in_order_ = true;
};

template <typename Matcher, typename Arguments>
std::optional<FusedRows> try_kernel(const Binder& binder, const Rows& rows, Cursor cursor,
                                    cudaError_t (*launch)(const Arguments&, int, cudaStream_t)) {
  std::optional<Arguments> arguments = Matcher(binder, cursor).match();
  if (!arguments) return std::nullopt;
  arguments->rows = binder.live(rows);
  return FusedRows{[=, fused = *arguments](const RowCounts& max_rows, cudaStream_t stream) {
                     return launch(fused, rows.count(max_rows), stream);
                   },
                   cursor.taken()};
}

}  // namespace

std::optional<FusedRows> fuse_rows(const Binder& binder, const Rows& rows, std::span<const Op> ops,
                                   std::span<const row::Op> lowered) {
  const Cursor start(ops, lowered);
  if (auto fused = try_kernel<AddNormMatcher>(binder, rows, start, row::launch_add_norm)) return fused;
  return try_kernel<QkNormRopeMatcher>(binder, rows, start, row::launch_qk_norm_rope);
}

}  // namespace moesaic::cuda
