#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "program/passes/passes.h"

namespace moesaic {
namespace {

// An op needs all rows if it fills a cache, writes a shared value with a row for each token, or picks rows by
// their numbers.
bool needs_all_rows(const Program& program, Op& op, RowDomain all_rows) {
  if (const auto* gather = std::get_if<op::GatherRows>(&op)) {
    // The numbers in a routing follow the rows that were routed, however few.
    if (program[gather->input].rows.domain == all_rows && !program[gather->indices].rows.by_expert)
      return true;
  }
  return std::ranges::any_of(signature(op).operands, [&](const Operand& operand) {
    const Buffer& buffer = program[*operand.buffer];
    return operand.access == Access::Write &&
           (buffer.role == BufferRole::Cache ||
            (buffer.role == BufferRole::Shared && buffer.rows.domain == all_rows));
  });
}

// Marks the ops that must see every row, and all that lead up to them. Rows that are sorted by expert cannot
// be gathered by token, so whatever uses a routing of every row is marked too. So is every collective before
// such an op, since it may lead there on another rank.
std::vector<bool> find_full_ops(const Program& program, std::vector<Op>& ops, RowDomain all_rows) {
  std::vector<bool> full(ops.size());
  std::set<BufferId> needed;
  std::set<BufferId> sorted;
  for (bool changed = true; std::exchange(changed, false);) {
    bool before_full_op = false;
    for (std::size_t index = ops.size(); index-- > 0;) {
      const std::vector<Operand> operands = signature(ops[index]).operands;
      before_full_op |= needs_all_rows(program, ops[index], all_rows);
      const bool feeds_full_op =
          (is_collective(ops[index]) && before_full_op) ||
          std::ranges::any_of(operands, [&](const Operand& operand) {
            return (operand.access == Access::Write ? needed : sorted).contains(*operand.buffer);
          });
      if (full[index] || !(feeds_full_op || needs_all_rows(program, ops[index], all_rows))) continue;
      full[index] = changed = true;
      const bool sorts = std::holds_alternative<op::GroupByExpert>(ops[index]);
      for (const Operand& operand : operands) {
        needed.insert(*operand.buffer);
        if (sorts || program[*operand.buffer].rows.by_expert) sorted.insert(*operand.buffer);
      }
    }
  }
  return full;
}

}  // namespace

void skip_unread_rows(Program& program, GraphId graph) {
  std::vector<Op>& ops = program[graph];
  if (ops.empty() || !std::holds_alternative<op::GatherRows>(ops.back())) return;
  const op::GatherRows last = std::get<op::GatherRows>(ops.back());
  const RowDomain all_rows = program[last.input].rows.domain;
  const RowDomain wanted_rows = program[last.output].rows.domain;
  ops.pop_back();
  const std::vector<bool> full = find_full_ops(program, ops, all_rows);

  std::vector<Op> rewritten;
  std::map<BufferId, BufferId> narrowed;  // maps a buffer with all rows to one with the wanted rows
  const auto narrow = [&](BufferId buffer, bool written) {
    if (const auto known = narrowed.find(buffer); known != narrowed.end()) return known->second;
    Buffer narrow_copy = program[buffer];
    narrow_copy.rows.domain = wanted_rows;
    narrow_copy.role = BufferRole::Scratch;
    const BufferId id = buffer == last.input ? last.output : program.add(std::move(narrow_copy));
    if (!written && program[id].width > 0) rewritten.emplace_back(op::GatherRows{last.indices, buffer, id});
    return narrowed[buffer] = id;
  };

  for (std::size_t index = 0; index < ops.size(); ++index) {
    for (const Operand& operand : signature(ops[index]).operands) {
      if (!full[index] && program[*operand.buffer].rows.domain == all_rows) {
        *operand.buffer = narrow(*operand.buffer, operand.access == Access::Write);
      }
    }
    rewritten.push_back(std::move(ops[index]));
  }
  narrow(last.input, false);  // keeps the gather if its input is needed in full anyway
  ops = std::move(rewritten);
}

}  // namespace moesaic
