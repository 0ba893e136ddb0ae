#pragma once

#include <cstddef>
#include <utility>
#include <variant>
#include <vector>

#include "program/buffer.h"
#include "program/ops.h"

namespace moesaic {

enum class GraphId : int {};

// A program is some graphs over a common set of buffers. It is recorded once and launched for every step. A
// graph is a sequence of ops, of which at most one writes each buffer.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Op>> graphs;

  BufferId add(Buffer buffer);
  Buffer& operator[](BufferId id) { return buffers[static_cast<std::size_t>(id)]; }
  const Buffer& operator[](BufferId id) const { return buffers[static_cast<std::size_t>(id)]; }
  std::vector<Op>& operator[](GraphId id) { return graphs[static_cast<std::size_t>(id)]; }

  // Returns each weight once, in order of first use.
  std::vector<Weight> weights() const;
  std::size_t weight_bytes() const;
  // Returns the size of one KV block, window block or state slot, over all layers.
  std::size_t cache_row_bytes(RowDomain domain) const;
  // Returns for each buffer how many operands of all graphs read it.
  std::vector<int> read_counts() const;
  // Returns whether the op belongs to the routed experts: it reads or writes rows that are sorted by expert.
  bool is_expert_op(const Op& op) const;
};

// Returns whether the next graph continues this one: see op::GraphBreak.
inline bool ends_in_break(const std::vector<Op>& graph) {
  return !graph.empty() && std::holds_alternative<op::GraphBreak>(graph.back());
}

// Returns the operands of signature(), for callers that do not rewire the op.
std::vector<std::pair<BufferId, Access>> operands_of(const Op& op);

}  // namespace moesaic
