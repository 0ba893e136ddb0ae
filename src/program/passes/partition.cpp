#include "program/passes/partition.h"

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <set>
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
  bool row_wise, collective;
  bool placed = false;
  int depth = 0;  // the longest path to it from an op that is not placed yet
};

std::vector<OpNode> find_dependencies(std::vector<Op>& ops) {
  std::vector<OpNode> nodes;
  std::map<BufferId, std::size_t> writers;
  for (Op& op : ops) {
    const Signature uses = signature(op);
    OpNode node{.row_wise = uses.row_wise, .collective = is_collective(op)};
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

// Before each collective come the ops that it needs, and those that fit beside them without making the path
// to it longer. Ranks differ in their other ops, but the collectives keep their order on all.
std::vector<Op> order_around_collectives(std::vector<Op> ops) {
  constexpr int kBlocked = INT_MAX / 2;  // the depth of whatever waits for a collective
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
    if (!nodes[next].collective) continue;
    for (OpNode& node : nodes) node.depth = node.collective ? kBlocked : depth_of(node);
    const int limit = depth_of(nodes[next]);
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      if (nodes[index].depth < limit) place(index);
    }
    place(next);
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) place(index);
  return ordered;
}

// An OpGroup collects the ops of a segment before they become a graph.
struct OpGroup {
  std::size_t device;
  std::vector<Op> ops;
  std::optional<Op> collective;
};

class Partitioner {
 public:
  Partitioner(Program program, bool offload_experts)
      : program_(std::move(program)), offload_experts_(offload_experts) {
    result_.programs.assign(offload_experts ? 2 : 1, {program_.buffers, {}});
    result_.owners.assign(program_.buffers.size(), kMainDevice);
  }

  Partition run() && {
    // A graph may read what a later one writes, so all owners must be known before any imports.
    std::vector<std::vector<OpGroup>> graphs;
    for (std::vector<Op>& ops : program_.graphs)
      graphs.push_back(group(order_around_collectives(std::move(ops))));
    drop_foreign_buffers();
    for (std::vector<OpGroup>& groups : graphs) emit(std::move(groups));
    return std::move(result_);
  }

 private:
  std::size_t& owner(BufferId buffer) { return result_.owners[static_cast<std::size_t>(buffer)]; }

  // Puts each op in the first group of its device that comes after the last collective and its operands.
  std::vector<OpGroup> group(std::vector<Op> ops) {
    std::vector<OpGroup> groups;
    std::map<BufferId, std::size_t> readable_from;  // the first group that may read each buffer
    std::size_t after_collective = 0;
    for (Op& op : ops) {
      const std::size_t device = offload_experts_ && program_.is_expert_op(op) ? kExpertDevice : kMainDevice;
      const Signature uses = signature(op);
      std::size_t index = after_collective;
      for (const Operand& operand : uses.operands) index = std::max(index, readable_from[*operand.buffer]);
      while (index < groups.size() && groups[index].device != device) ++index;
      if (index == groups.size()) groups.push_back({device});

      for (const Operand& operand : uses.operands) {
        if (operand.access != Access::Write) continue;
        readable_from[*operand.buffer] = index;
        owner(*operand.buffer) = device;
      }
      if (is_collective(op)) {
        groups[index].collective = std::move(op);
        after_collective = index + 1;
      } else {
        groups[index].ops.push_back(std::move(op));
      }
    }
    return groups;
  }

  void emit(std::vector<OpGroup> groups) {
    result_.segments.emplace_back();
    started_ = {};
    imported_.clear();
    for (OpGroup& group : groups) {
      const std::size_t device = group.device;
      std::vector<BufferId> imports = find_imports(group);
      if (started_[device]) graph_break(device);
      for (const BufferId buffer : imports) {
        graph_break(owner(buffer)).reads.push_back(buffer);
        graph_break(device).writes.push_back(buffer);
        result_.programs[device][buffer].role = program_[buffer].role;
      }
      Segment& segment = add_segment(device, std::move(group.ops));
      segment.imports = std::move(imports);
      segment.collective = std::move(group.collective);
      if (!segment.collective) continue;
      op::GraphBreak& cut = graph_break(device);
      for (const auto& [buffer, access] : operands_of(*segment.collective))
        (access == Access::Write ? cut.writes : cut.reads).push_back(buffer);
    }
    // Otherwise the next original graph would count as the continuation of this one.
    for (std::size_t device = 0; device < result_.programs.size(); ++device) {
      if (started_[device] && ends_in_break(result_.programs[device].graphs.back())) add_segment(device, {});
    }
  }

  std::vector<BufferId> find_imports(const OpGroup& group) {
    std::vector<BufferId> imports;
    const auto add = [&](const Op& op) {
      for (const auto& [buffer, access] : operands_of(op)) {
        if (owner(buffer) != group.device && program_[buffer].width > 0 && imported_.insert(buffer).second)
          imports.push_back(buffer);
      }
    };
    std::ranges::for_each(group.ops, add);
    if (group.collective) add(*group.collective);
    return imports;
  }

  Segment& add_segment(std::size_t device, std::vector<Op> ops) {
    std::vector<std::vector<Op>>& graphs = result_.programs[device].graphs;
    graphs.push_back(std::move(ops));
    started_[device] = true;
    return result_.segments.back().emplace_back(Segment{device, static_cast<GraphId>(graphs.size() - 1)});
  }

  // Returns the break that ends the device's latest segment, and adds either if it is missing.
  op::GraphBreak& graph_break(std::size_t device) {
    if (!started_[device]) add_segment(device, {});
    std::vector<Op>& graph = result_.programs[device].graphs.back();
    if (!ends_in_break(graph)) graph.emplace_back(op::GraphBreak{});
    return std::get<op::GraphBreak>(graph.back());
  }

  // A scratch buffer that no op writes takes no memory. A buffer gets its role back if it is imported.
  void drop_foreign_buffers() {
    for (std::size_t device = 0; device < result_.programs.size(); ++device) {
      for (std::size_t index = 0; index < result_.owners.size(); ++index) {
        if (result_.owners[index] != device)
          result_.programs[device].buffers[index].role = BufferRole::Scratch;
      }
    }
  }

  Program program_;
  const bool offload_experts_;
  Partition result_;

  // The members below describe the original graph that is being emitted.
  std::array<bool, 2> started_{};  // whether each device has a segment yet
  std::set<BufferId> imported_;
};

}  // namespace

Partition partition(Program program, bool offload_experts) {
  return Partitioner(std::move(program), offload_experts).run();
}

}  // namespace moesaic
