#include "program/passes/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

namespace moesaic {
namespace {

// An OpNode is an op's node in the dependency graph.
struct OpNode {
  struct Input {
    std::size_t writer;
    int delay;  // 0 if both ops can work on a row in one go, and otherwise 1
  };

  std::vector<Input> inputs;
  bool row_wise, cut;
  bool placed = false;
  int depth = 0;  // the longest path to it from an op that is not placed yet
};

std::vector<OpNode> find_dependencies(std::vector<Op>& ops) {
  std::vector<OpNode> nodes;
  std::map<BufferId, std::size_t> writers;
  for (Op& op : ops) {
    const Signature uses = signature(op);
    OpNode node{.row_wise = uses.row_wise, .cut = is_cut(op)};
    for (const auto& [buffer, access] : uses.operands) {
      if (access == Access::Write) {
        writers[*buffer] = nodes.size();
      } else if (const auto writer = writers.find(*buffer); writer != writers.end()) {
        const bool chained = uses.row_wise && nodes[writer->second].row_wise && access == Access::SameRow;
        node.inputs.push_back({writer->second, chained ? 0 : 1});
      }
    }
    nodes.push_back(std::move(node));
  }
  return nodes;
}

// Marks the ops that are not placed yet, and that the op needs.
std::vector<bool> find_ancestors(const std::vector<OpNode>& nodes, std::size_t op) {
  std::vector<bool> needed(nodes.size());
  for (std::size_t index = op + 1; index-- > 0;) {
    if (index != op && !needed[index]) continue;
    for (const OpNode::Input& input : nodes[index].inputs) needed[input.writer] = !nodes[input.writer].placed;
  }
  return needed;
}

// Before each collective come the ops that it needs, and those that fit beside them without making the path
// to it longer. Ranks differ in their other ops, but the collectives keep their order on all. The host's
// experts start as early as they can, and all that does not need them runs beside them.
std::vector<Op> order_around_cuts(std::vector<Op> ops) {
  constexpr int kBlocked = INT_MAX / 2;  // the depth of whatever waits for a cut
  std::vector<OpNode> nodes = find_dependencies(ops);
  const auto depth_of = [&](const OpNode& node) {
    int depth = 0;
    for (const auto& [writer, delay] : node.inputs) {
      if (!nodes[writer].placed) depth = std::max(depth, nodes[writer].depth + delay);
    }
    return depth;
  };
  std::vector<Op> ordered;
  const auto place = [&](std::size_t index) {
    if (!std::exchange(nodes[index].placed, true)) ordered.push_back(std::move(ops[index]));
  };

  for (std::size_t next = 0; next < nodes.size(); ++next) {
    if (!nodes[next].cut) continue;
    for (OpNode& node : nodes) node.depth = node.cut ? kBlocked : depth_of(node);
    const int limit = std::holds_alternative<op::AwaitExperts>(ops[next]) ? kBlocked : depth_of(nodes[next]);
    const std::vector<bool> needed = std::holds_alternative<op::OffloadExperts>(ops[next])
                                         ? find_ancestors(nodes, next)
                                         : std::vector<bool>();
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      if (needed.empty() ? nodes[index].depth < limit : needed[index]) place(index);
    }
    place(next);
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) place(index);
  return ordered;
}

// An offload op's results are the device's own buffer, of which the host only fills some rows.
op::GraphBreak break_for(const Op& cut) {
  op::GraphBreak result;
  for (const auto& [buffer, access] : operands_of(cut))
    (access == Access::Write && is_collective(cut) ? result.writes : result.reads).push_back(buffer);
  return result;
}

}  // namespace

bool is_cut(const Op& op) { return is_collective(op) || is_offload(op); }

Partition partition(Program program) {
  Partition result{{std::move(program.buffers), {}}};
  std::vector<std::vector<Op>>& graphs = result.program.graphs;
  for (std::vector<Op>& ops : program.graphs) {
    std::vector<Segment>& segments = result.segments.emplace_back();
    const auto begin_segment = [&] {
      segments.push_back({static_cast<GraphId>(graphs.size())});
      graphs.emplace_back();
    };
    begin_segment();
    for (Op& op : order_around_cuts(std::move(ops))) {
      if (!is_cut(op)) {
        graphs.back().push_back(std::move(op));
        continue;
      }
      graphs.back().emplace_back(break_for(op));
      segments.back().cut = std::move(op);
      begin_segment();
    }
  }
  return result;
}

}  // namespace moesaic
