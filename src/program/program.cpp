#include "program/program.h"

#include <algorithm>
#include <unordered_set>

namespace moesaic {

BufferId Program::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size() - 1);
}

std::vector<Weight> Program::weights() const {
  std::vector<Weight> distinct;
  std::unordered_set<Weight> seen;
  for (const std::vector<Op>& graph : graphs) {
    for (const Op& op : graph) {
      for (Weight& weight : weights_of(op)) {
        if (seen.insert(weight).second) distinct.push_back(std::move(weight));
      }
    }
  }
  return distinct;
}

std::size_t Program::weight_bytes() const {
  std::size_t bytes = 0;
  for (const Weight& weight : weights()) bytes += weight->info().bytes();
  return bytes;
}

std::size_t Program::cache_row_bytes(RowDomain domain) const {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.role == BufferRole::Cache && buffer.rows.domain == domain) bytes += buffer.stride();
  }
  return bytes;
}

std::vector<int> Program::read_counts() const {
  std::vector<int> reads(buffers.size());
  for (const std::vector<Op>& graph : graphs) {
    for (const Op& op : graph) {
      for (const auto& [buffer, access] : operands_of(op))
        reads[static_cast<std::size_t>(buffer)] += access == Access::Write ? 0 : 1;
    }
  }
  return reads;
}

bool Program::is_expert_op(const Op& op) const {
  return std::ranges::any_of(operands_of(op),
                             [&](const auto& operand) { return (*this)[operand.first].rows.by_expert; });
}

std::vector<std::pair<BufferId, Access>> operands_of(const Op& op) {
  std::vector<std::pair<BufferId, Access>> operands;
  // signature() only takes addresses. A copy of the op could be large, with an input order for each expert.
  for (const Operand& operand : signature(const_cast<Op&>(op)).operands)
    operands.emplace_back(*operand.buffer, operand.access);
  return operands;
}

}  // namespace moesaic
