#pragma once

#include <array>
#include <set>
#include <vector>

#include "backend/cuda/binder.h"
#include "program/backend.h"

namespace moesaic::cuda {

// The stream that a program runs on, and others on which a CUDA graph's independent kernels branch off it.
struct Streams {
  struct Branch {
    Stream stream = make_stream();
    CudaEvent done = make_event();
  };

  Stream main = make_stream();
  CudaEvent fork = make_event();
  std::array<Branch, 3> branches;
};

// One graph of a program, as kernel launches, and the event that ends its latest launch. Unless launches are
// eager, the kernels are captured as one CUDA graph for each bucket of row counts: the powers of two.
class BoundGraph final : public Event::Source {
 public:
  BoundGraph(Binder& binder, const DeviceBuffers& buffers, const Program& program, GraphId id);

  bool has_kernels() const { return !stages_.empty(); }
  // Captures at most `max_buckets` buckets, the smallest first. The others are launched kernel by kernel.
  void capture(const Streams& streams, int max_buckets);
  // Waits for this graph's previous launch, and then only enqueues the work.
  void launch(const RowCounts& counts, const Streams& streams);

  bool done() const override;
  void wait() const override;

  // The buffers whose pinned copies a launch uses: it reads the inputs, and downloads the sampled tokens.
  const std::vector<BufferId>& pinned_buffers() const { return pinned_buffers_; }
  // The other shared buffers that a launch, or the break after it, writes. They stay on the device.
  const std::vector<BufferId>& results() const { return results_; }

 private:
  struct Download {
    Rows rows;
    DeviceRows from, to;
  };

  void note_operands(const Op& op, const DeviceBuffers& buffers, const MemoryPlan& plan);
  Launch bind_fetch(Binder& binder, const DeviceBuffers& buffers, const std::vector<BufferId>& ids) const;
  // Bucket b serves steps in which no domain that the graph writes has over 2^b rows.
  int bucket_of(const RowCounts& counts) const;
  RowCounts capacity_of(int bucket) const;
  void enqueue(const RowCounts& max_rows, const Streams& streams, bool branch) const;

  RowCounts capacity_;
  RowCounts* host_counts_;
  std::set<RowDomain> domains_;
  std::vector<BufferId> pinned_buffers_, results_;
  std::vector<Download> downloads_;
  std::vector<std::vector<Launch>> stages_;
  std::vector<CudaGraph> cuda_graphs_;
  CudaEvent end_ = make_event();
  mutable bool in_flight_ = false;
};

}  // namespace moesaic::cuda
