#pragma once

#include <array>
#include <set>
#include <vector>

#include "backend/cuda/binder.h"

namespace moesaic::cuda {

// The stream that a plan runs on, and others on which a graph's independent launches branch off it.
struct Streams {
  struct Branch {
    Stream stream = make_stream();
    CudaEvent done = make_event();
  };

  Stream main = make_stream();
  CudaEvent fork = make_event();
  std::array<Branch, 3> branches;
};

// One list of a plan, as kernel launches. Unless dispatch is eager, they are captured once for each bucket of
// row counts: the powers of two.
class BoundGraph {
 public:
  BoundGraph(Binder& binder, DeviceBuffers& buffers, const std::vector<Stage>& stages);

  // For the smallest buckets, if there are more than `most`. The others are launched kernel by kernel.
  void capture_graphs(const Streams& streams, int most);
  // Only enqueues the work. The buffers' host counts must be `counts`.
  void launch(const RowCounts& counts, const Streams& streams) const;

  // The shared buffers that it writes.
  const std::vector<BufferId>& results() const { return results_; }

 private:
  Launch bind_fetch(Binder& binder, DeviceBuffers& buffers) const;
  // Bucket b serves steps in which no domain that the list writes has over 2^b rows.
  int bucket_of(const RowCounts& counts) const;
  RowCounts most_in(int bucket) const;
  void enqueue(const RowCounts& most, const Streams& streams, bool branch) const;

  RowCounts capacity_;
  std::set<RowDomain> domains_;
  std::vector<BufferId> results_;
  std::vector<std::vector<Launch>> stages_;
  std::vector<CudaGraph> cuda_graphs_;
};

}  // namespace moesaic::cuda
