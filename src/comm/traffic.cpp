#include "comm/traffic.h"

#include <algorithm>

namespace moesaic::comm {
namespace {

class TrafficCounter {
 public:
  TrafficCounter(const Program& program, const Rank& rank)
      : program_(program),
        layout_(rank.layout),
        tp_group_(rank.tp_group()),
        node_(layout_.node_of(rank.number)) {}

  void operator()(const auto& /*not a collective*/) {}

  void operator()(const op::AllGather& op) {
    const double row = bytes(op.output);
    if (op.group == op::AllGather::Group::Replica) {
      traffic.within_nodes += row * (tp_group_.count - 1);
      return;
    }
    const double pairs = std::max(top_k_, program_[op.output].rows.copies);
    traffic.between_nodes += pairs * row * (layout_.nodes() - 1);
    traffic.within_nodes += pairs * row * (layout_.ranks() - layout_.nodes()) / layout_.nodes();
  }

  void operator()(const op::MoeDispatch& op) {
    experts_ = op.expert_count;
    top_k_ = program_[op.experts].width;
    for (int node = 0; node < layout_.nodes(); ++node) {
      const IndexRange ranks = layout_.ranks_of_node(node);
      if (node != node_)
        traffic.between_nodes += bytes(op.experts) + bytes(op.input) * chance_of_dispatch(ranks);
      for (int rank = ranks.first; node == node_ && rank < ranks.end(); ++rank) {
        if (!tp_group_.holds(rank))
          traffic.within_nodes += bytes(op.experts) + bytes(op.input) * chance_of_dispatch({rank, 1});
      }
    }
  }

  void operator()(const op::MoeCombine& op) {
    const auto element = static_cast<double>(size_of(float_type_of(program_[op.output].format).value()));
    for (int rank = 0; rank < layout_.ranks(); ++rank) {
      const double pairs = static_cast<double>(top_k_) * layout_.experts_of(rank, experts_).count / experts_;
      const IndexRange held_columns = layout_.expert_outputs_of(rank, op.width);
      const IndexRange own = tp_group_.holds(rank) ? layout_.outputs_of(rank, op.width) : IndexRange{};
      const int kept =
          std::max(0, std::min(held_columns.end(), own.end()) - std::max(held_columns.first, own.first));
      (layout_.node_of(rank) == node_ ? traffic.within_nodes : traffic.between_nodes) +=
          pairs * (held_columns.count - kept) * element;
    }
  }

  Traffic traffic;

 private:
  double bytes(BufferId buffer) const { return static_cast<double>(program_[buffer].row_bytes()); }

  // Returns the probability that at least one of a token's experts is with these ranks.
  double chance_of_dispatch(IndexRange ranks) const {
    const int held =
        layout_.experts_of(ranks.end() - 1, experts_).end() - layout_.experts_of(ranks.first, experts_).first;
    double missed = 1;
    for (int choice = 0; choice < top_k_; ++choice)
      missed *= std::max(0, experts_ - held - choice) / static_cast<double>(experts_ - choice);
    return 1 - missed;
  }

  const Program& program_;
  const ParallelLayout& layout_;
  const IndexRange tp_group_;
  const int node_;
  // Both counts are taken from the last MoeDispatch.
  int experts_ = 0;
  int top_k_ = 0;
};

}  // namespace

Traffic expected_traffic(const Program& program, GraphId graph, const Rank& rank) {
  TrafficCounter counter(program, rank);
  for (const Op& op : program.graphs[static_cast<std::size_t>(graph)]) std::visit(counter, op);
  return counter.traffic;
}

}  // namespace moesaic::comm
