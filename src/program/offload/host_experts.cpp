#include "program/offload/host_experts.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <mutex>
#include <utility>

#include "core/machine.h"

namespace moesaic {
namespace {

// A smaller copy is done sooner by one thread than shared among a pool's.
constexpr std::size_t kMinSharedBytes = std::size_t{256} << 10;

// Copies whole rows to the columns from `first_column` on. Two float types may differ, since each side
// chooses its own.
void copy_rows(const HostRows& from, const HostRows& to, int first_column, int rows, ThreadPool* pool) {
  const std::optional<FloatType> source = float_type_of(from.buffer->format);
  const std::optional<FloatType> target = float_type_of(to.buffer->format);
  const std::size_t bytes = from.buffer->row_bytes();
  const auto copy_row = [&](std::size_t row, int /*thread*/) {
    const std::byte* const values = from.view.row(row);
    std::byte* const place = to.view.row(row) + (target ? first_column * size_of(*target) : 0);
    if (!source || !target || source == target) {
      std::memcpy(place, values, bytes);
    } else if (target == FloatType::F32) {
      load_floats(*source, values, from.buffer->width, reinterpret_cast<float*>(place));
    } else {
      for (int i = 0; i < from.buffer->width; ++i)
        store_float(*target, load_float(*source, values + i * size_of(*source)),
                    place + i * size_of(*target));
    }
  };
  if (pool != nullptr && rows * bytes >= kMinSharedBytes) return pool->for_each(rows, std::ref(copy_row));
  for (int row = 0; row < rows && bytes > 0; ++row) copy_row(row, 0);
}

// Each node's work must run on its own leader, and not on whichever is free.
template <typename Nodes, typename Work>
void on_each_node(ThreadPool& leaders, Nodes& nodes, const Work& work) {
  std::exception_ptr failure;
  std::once_flag failed;
  const auto lead = [&](int index) {
    try {
      move_this_thread(nodes[index].host->hardware_threads);
      work(nodes[index]);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  leaders.run(std::ref(lead));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

HostExperts::Compiled::Compiled(const Program& source, std::span<const ExpertLayer> experts,
                                const RowCounts& capacity, const CompileOptions& options,
                                std::span<const ExpertHost> hosts) {
  RowCounts own;
  for (const ExpertLayer& layer : experts) {
    own[RowDomain::ReceivedTokens] =
        std::max(own[RowDomain::ReceivedTokens], source[layer.operands.inputs.front()].rows.count(capacity));
    own[RowDomain::ReceivedPairs] =
        std::max(own[RowDomain::ReceivedPairs], source[layer.results].rows.count(capacity));
  }
  for (const ExpertHost& host : hosts) {
    HostProgram part(source, experts, static_cast<int>(nodes.size()), static_cast<int>(hosts.size()));
    nodes.push_back(
        {&host, std::move(part.layers), host.backend->compile(std::move(part.program), own, options)});
    buffer_bytes += nodes.back().compiled.buffer_bytes;
  }
}

HostExperts::HostExperts(Compiled compiled) : leaders_(static_cast<int>(compiled.nodes.size())) {
  for (Compiled::Node& node : compiled.nodes)
    nodes_.push_back({node.host, std::move(node.layers), {std::move(node.compiled.program.buffers), {}}});
  on_each_node(leaders_, nodes_, [&](Node& node) {
    const ThreadBinding binding(node.host->hardware_threads);  // so that the weights are in local memory
    node.executable = compiled.nodes[&node - nodes_.data()].compiled.load();
  });
}

void HostExperts::run(const Job& job) {
  const int pairs = job.offsets.back();
  RowCounts counts;
  counts[RowDomain::ReceivedTokens] = job.tokens;
  counts[RowDomain::ReceivedPairs] = pairs;
  for (std::size_t index = 0; index < nodes_.front().layers[job.layer].phases.size(); ++index) {
    // No node may go on while another still reads its slice, since a later phase reuses that memory.
    if (index > 0) on_each_node(leaders_, nodes_, [&](const Node& node) { gather(node, job, index - 1); });
    on_each_node(leaders_, nodes_, [&](const Node& node) {
      const HostProgram::Phase& phase = node.layers[job.layer].phases[index];
      if (index == 0) take_inputs(node, job);
      node.executable->launch(phase.graph, counts);
      if (!phase.whole)
        copy_rows(node.rows(phase.slice), job.results, phase.columns.first, pairs,
                  node.host->backend->thread_pool());
    });
  }
}

void HostExperts::take_inputs(const Node& node, const Job& job) {
  const op::OffloadExperts& operands = node.layers[job.layer].operands;
  for (std::size_t index = 0; index < job.inputs.size(); ++index)
    copy_rows(job.inputs[index], node.rows(operands.inputs[index]), 0, job.tokens,
              node.host->backend->thread_pool());
  std::ranges::copy(job.offsets, node.executable->view(operands.offsets).row<std::int32_t>(0));
  const BufferView source_rows = node.executable->view(operands.source_rows);
  for (std::size_t pair = 0; pair < job.source_rows.size(); ++pair)
    *source_rows.row<std::int32_t>(pair) = job.source_rows[pair];
}

void HostExperts::gather(const Node& node, const Job& job, std::size_t phase) const {
  const HostRows whole = node.rows(node.layers[job.layer].phases[phase].whole.value());
  for (const Node& other : nodes_) {
    const HostProgram::Phase& part = other.layers[job.layer].phases[phase];
    copy_rows(other.rows(part.slice), whole, part.columns.first, job.offsets.back(),
              node.host->backend->thread_pool());
  }
}

}  // namespace moesaic
