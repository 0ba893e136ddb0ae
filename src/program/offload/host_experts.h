#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/threads/thread_pool.h"
#include "program/backend.h"
#include "program/offload/host_program.h"

namespace moesaic {

// An ExpertHost is a back end that computes in the memory of one NUMA node.
struct ExpertHost {
  std::unique_ptr<Backend> backend;
  std::vector<int> hardware_threads;  // empty if it may run anywhere
};

// These are the rows of a buffer, wherever they lie in host memory.
struct HostRows {
  const Buffer* buffer;
  BufferView view;
};

// HostExperts runs the host's side of a layer's experts. Each NUMA node has a slice of every expert in its
// own memory, so all nodes are equally busy whichever experts a step needs.
class HostExperts {
 public:
  struct Compiled {
    struct Node {
      const ExpertHost* host;
      std::vector<HostProgram::Layer> layers;
      CompiledProgram compiled;
    };

    Compiled(const Program& source, std::span<const ExpertLayer> experts, const RowCounts& capacity,
             const CompileOptions& options, std::span<const ExpertHost> hosts);

    std::vector<Node> nodes;
    std::size_t buffer_bytes = 0;
  };

  // A job has one step's rows for the host's experts of a layer. The groups are as in op::Groups.
  struct Job {
    int layer = 0;
    int tokens = 0;
    std::vector<HostRows> inputs;
    std::vector<std::int32_t> offsets, source_rows;
    HostRows results{};
  };

  // Reads the weights.
  explicit HostExperts(Compiled compiled);

  void run(const Job& job);

 private:
  struct Node {
    const ExpertHost* host;
    std::vector<HostProgram::Layer> layers;
    Program program;  // with its buffers, but no ops
    std::unique_ptr<Executable> executable;

    HostRows rows(BufferId id) const { return {&program[id], executable->view(id)}; }
  };

  static void take_inputs(const Node& node, const Job& job);
  void gather(const Node& node, const Job& job, std::size_t phase) const;

  std::vector<Node> nodes_;
  ThreadPool leaders_;  // a thread for each node, which drives that node's pool
};

}  // namespace moesaic
