#include "program/offload/host_program.h"

#include <map>
#include <utility>

namespace moesaic {
namespace {

class LayerSlicer {
 public:
  LayerSlicer(const Program& source, Program& program, int node, int nodes)
      : source_(source), program_(program), node_(node), nodes_(nodes) {}

  HostProgram::Layer record(const ExpertLayer& experts) {
    Op taken = experts.operands;
    op::GraphBreak arrival;
    for (const Operand& operand : signature(taken).operands) {
      const BufferId id = *operand.buffer;
      arrival.writes.push_back(*operand.buffer = wholes_[id] = add_like(id, source_[id].width));
    }
    program_.graphs.push_back({std::move(arrival)});
    program_.graphs.emplace_back();
    for (const Op& op : experts.ops) add(op);
    end_phase(experts.results, std::nullopt);
    return {std::get<op::OffloadExperts>(std::move(taken)), std::move(phases_)};
  }

 private:
  IndexRange own_columns(BufferId id) const { return split_outputs(source_[id].width, nodes_, node_); }

  BufferId add_like(BufferId id, int width) {
    Buffer buffer = source_[id];
    if (buffer.rows.domain != RowDomain::Single)
      buffer.rows =
          buffer.rows.by_expert ? Rows{RowDomain::ReceivedPairs, 1, true} : Rows{RowDomain::ReceivedTokens};
    buffer.width = width;
    buffer.role = BufferRole::Scratch;
    return program_.add(std::move(buffer));
  }

  void end_phase(BufferId id, std::optional<BufferId> whole) {
    const BufferId slice = slices_.at(id);
    phases_.push_back({static_cast<GraphId>(program_.graphs.size() - 1), slice, own_columns(id), whole});
    op::GraphBreak cut{.reads = {slice}};
    if (whole) cut.writes = {*whole};
    program_.graphs.back().emplace_back(std::move(cut));
    program_.graphs.emplace_back();
  }

  BufferId whole_of(BufferId id) {
    if (nodes_ == 1 && slices_.contains(id)) return slices_[id];
    if (!wholes_.contains(id)) end_phase(id, wholes_[id] = add_like(id, source_[id].width));
    return wholes_[id];
  }

  // A matmul makes a slice, an activation of slices is one too, and every other op needs whole rows.
  void add(Op op) {
    auto* const matmul = std::get_if<op::Matmul>(&op);
    const auto* const binary = std::get_if<op::Binary>(&op);
    const bool takes_slices =
        binary != nullptr && slices_.contains(binary->left) && slices_.contains(binary->right);
    const bool makes_slice = takes_slices || matmul != nullptr;
    if (matmul != nullptr && nodes_ > 1) {
      const IndexRange own = own_columns(matmul->output);
      for (Weight& weight : matmul->weights) weight = slice_rows(weight, own.first, own.count);
    }
    int width = 0;
    for (const auto& [operand, access] : signature(op).operands) {
      const BufferId id = *operand;
      if (access == Access::Write) {
        width = makes_slice ? own_columns(id).count : source_[id].width;
        *operand = (makes_slice ? slices_ : wholes_)[id] = add_like(id, width);
      } else {
        *operand = takes_slices ? slices_[id] : whole_of(id);
      }
    }
    if (width > 0) program_.graphs.back().push_back(std::move(op));
  }

  const Program& source_;
  Program& program_;
  const int node_, nodes_;
  std::map<BufferId, BufferId> wholes_, slices_;  // by the source's buffer
  std::vector<HostProgram::Phase> phases_;
};

}  // namespace

HostProgram::HostProgram(const Program& source, std::span<const ExpertLayer> experts, int node, int nodes) {
  for (const ExpertLayer& layer : experts)
    layers.push_back(LayerSlicer(source, program, node, nodes).record(layer));
}

}  // namespace moesaic
