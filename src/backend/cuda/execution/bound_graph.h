#pragma once

#include <set>
#include <vector>

#include "backend/cuda/binder.h"
#include "backend/cuda/execution/command_stream.h"

namespace moesaic::cuda {

// These are the shared buffers that a launch uses.
struct SharedOperands {
  std::vector<BufferId> inputs;   // which go to the device first
  std::vector<BufferId> pinned;   // which the kernels read in the host's memory
  std::vector<BufferId> sampled;  // which come to the host afterwards, since it always wants them
  std::vector<BufferId> results;  // which stay on the device until the host asks for them

  void add(const SharedOperands& other);
};

// A BoundGraph is one graph of a program, as kernel launches. Unless launches are eager, the kernels are
// captured as one CUDA graph for each bucket of row counts: the powers of two.
class BoundGraph {
 public:
  BoundGraph(Binder& binder, const Program& program, GraphId id);

  bool has_kernels() const { return !stages_.empty(); }
  const SharedOperands& operands() const { return operands_; }

  // Captures at most `max_buckets` buckets, the smallest first. The others are launched kernel by kernel.
  void capture(const CommandStream& stream, int max_buckets);
  // Makes the driver load the kernels of the buckets that are not captured.
  void load_kernels(const CommandStream& stream) const;
  void launch(const RowCounts& counts, const CommandStream& stream) const;
  // Launches each kernel. Only in a capture is it worth the events to let independent ones `branch`.
  void enqueue(const RowCounts& max_rows, const CommandStream& stream, bool branch) const;

 private:
  void note_operands(const Op& op, const MemoryPlan& plan);
  // Bucket b serves steps in which no domain that the graph writes has over 2^b rows.
  int bucket_of(const RowCounts& counts) const;
  RowCounts capacity_of(int bucket) const;

  RowCounts capacity_;
  std::set<RowDomain> domains_;
  SharedOperands operands_;
  std::vector<std::vector<Launch>> stages_;
  std::vector<CudaGraph> cuda_graphs_;
};

}  // namespace moesaic::cuda
