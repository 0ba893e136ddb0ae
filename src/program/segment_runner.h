#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "program/device_access.h"
#include "program/offload/expert_offload.h"
#include "program/passes/partition.h"

namespace moesaic {

// Collectives runs one rank's part in the collectives of a program. comm/collectives.h implements it.
//
// A collective's sizes depend on the step's rows, and a dispatch's on the routing too. A device link also has
// a padded form of each, whose sizes depend only on a bound on the rows, so that it can be part of a graph.
// All ranks must use the same form and the same bound.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // This comes first. The executable must be destroyed before this object.
  virtual void attach(Executable& executable) = 0;
  // Runs the op on the executable's buffers, after its launches so far, or enqueues it there. It may count
  // new rows for the later segments.
  virtual void run(const Op& collective, RowCounts& counts) = 0;
  // Returns whether run() waits for the launches so far.
  virtual bool waits_in(const Op& collective) const = 0;

  // Returns the bounds that the padded forms take, smallest first. There are none without a device link.
  virtual std::vector<RowCounts> padded_bounds() const = 0;
  // Returns the index of the bound for a step, or one beyond them if it is too large for all. If its graph
  // has a dispatch, the other replicas' steps count too.
  virtual std::size_t padded_bound_of(const RowCounts& counts, bool dispatches) const = 0;
  virtual void enqueue_padded(const Op& collective, const RowCounts& bound) = 0;
};

// A SegmentRunner runs a partitioned program as if it were whole. It launches a small step's segments and
// collectives as one graph if it can, and otherwise one after another.
class SegmentRunner final : public Executable {
 public:
  // `collectives` and `offload` may each be null if no segment needs it. Nothing is joined if there is an
  // offload, since the host then has work in every layer.
  SegmentRunner(std::vector<std::vector<Segment>> segments, std::unique_ptr<Executable> executable,
                Collectives* collectives, std::unique_ptr<ExpertOffload> offload);

  BufferView view(BufferId buffer) override { return executable_->view(buffer); }
  void patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) override {
    executable_->patch(input, row, first_column, values);
  }
  void feed_back(BufferId input, int row, BufferId result, int result_row) override {
    executable_->feed_back(input, row, result, result_row);
  }
  // Returns once the last segment has been launched.
  Event launch(GraphId id, const RowCounts& counts) override;
  bool launch_waits(GraphId id, const RowCounts& counts) const override;
  // The runner's caller sees no graph breaks, and so needs no access.
  DeviceAccess* device() override { return nullptr; }

 private:
  struct Graph {
    std::vector<Segment> segments;
    bool dispatches = false;
    std::vector<JoinedGraphId> joined;  // for each padded bound
  };

  void join(Graph& graph);
  std::optional<JoinedGraphId> joined_for(const Graph& graph, const RowCounts& counts) const;

  std::vector<Graph> graphs_;
  const std::unique_ptr<Executable> executable_;
  Collectives* const collectives_;
  const std::unique_ptr<ExpertOffload> offload_;
};

}  // namespace moesaic
