#include "program/segment_runner.h"

#include <algorithm>
#include <utility>

namespace moesaic {

SegmentRunner::SegmentRunner(std::vector<std::vector<Segment>> segments,
                             std::unique_ptr<Executable> executable, Collectives* collectives,
                             std::unique_ptr<ExpertOffload> offload)
    : executable_(std::move(executable)), collectives_(collectives), offload_(std::move(offload)) {
  for (std::vector<Segment>& parts : segments) graphs_.push_back({std::move(parts)});
  if (collectives_ != nullptr) collectives_->attach(*executable_);
  if (executable_->device() == nullptr) return;
  if (offload_ || collectives_ == nullptr || collectives_->padded_bounds().empty()) {
    executable_->device()->prepare_segments();
    return;
  }
  for (Graph& graph : graphs_) {
    if (graph.segments.size() > 1) join(graph);
  }
}

void SegmentRunner::join(Graph& graph) {
  std::vector<GraphId> parts;
  for (const auto& [part, cut] : graph.segments) {
    parts.push_back(part);
    graph.dispatches |= cut && std::holds_alternative<op::MoeDispatch>(*cut);
  }
  for (const RowCounts& bound : collectives_->padded_bounds()) {
    graph.joined.push_back(
        executable_->device()->join(parts, bound, [this, &graph, bound](std::size_t index) {
          collectives_->enqueue_padded(*graph.segments[index].cut, bound);
        }));
  }
}

std::optional<JoinedGraphId> SegmentRunner::joined_for(const Graph& graph, const RowCounts& counts) const {
  if (graph.joined.empty()) return std::nullopt;
  const std::size_t bound = collectives_->padded_bound_of(counts, graph.dispatches);
  return bound < graph.joined.size() ? std::optional(graph.joined[bound]) : std::nullopt;
}

bool SegmentRunner::launch_waits(GraphId id, const RowCounts& counts) const {
  const Graph& graph = graphs_[static_cast<std::size_t>(id)];
  return !joined_for(graph, counts) && std::ranges::any_of(graph.segments, [&](const Segment& segment) {
    return segment.cut && (is_offload(*segment.cut) || collectives_->waits_in(*segment.cut));
  });
}

Event SegmentRunner::launch(GraphId id, const RowCounts& counts) {
  const Graph& graph = graphs_[static_cast<std::size_t>(id)];
  if (const std::optional<JoinedGraphId> joined = joined_for(graph, counts))
    return executable_->device()->launch(*joined, counts);
  RowCounts current = counts;
  Event last;
  for (const auto& [part, cut] : graph.segments) {
    last = executable_->launch(part, current);
    if (cut && is_offload(*cut)) offload_->run(*cut, current);
    if (cut && is_collective(*cut)) collectives_->run(*cut, current);
  }
  return last;
}

}  // namespace moesaic
