#include <algorithm>
#include <unordered_map>
#include <utility>

#include "program/passes/passes.h"
#include "program/weights/weight_views.h"

namespace moesaic {
namespace {

using UseCounts = std::unordered_map<Weight, int>;

// A weight that another op uses too would take its memory twice.
const op::Matmul* mergeable(const Op& op, const UseCounts& uses) {
  const auto* matmul = std::get_if<op::Matmul>(&op);
  return matmul != nullptr && !matmul->groups && uses.at(matmul->weights.front()) == 1 ? matmul : nullptr;
}

bool are_alike(const Program& program, const op::Matmul& a, const op::Matmul& b) {
  const WeightInfo& first = a.weights.front()->info();
  const WeightInfo& second = b.weights.front()->info();
  return program[a.output].format == program[b.output].format && first.format == second.format &&
         first.has_bias == second.has_bias;
}

void append_merged(Program& program, const std::vector<op::Matmul>& parts, std::vector<Op>& ops) {
  std::vector<Weight> weights;
  for (const op::Matmul& part : parts) weights.push_back(part.weights.front());
  const Weight stacked = concat_rows(std::move(weights));
  const Buffer& model = program[parts.front().output];
  const BufferId output = program.add({stacked->info().name, model.rows, model.format, stacked->info().rows});
  ops.emplace_back(op::Matmul{parts.front().input, output, {stacked}, std::nullopt});
  for (int first = 0; const op::Matmul& part : parts)
    ops.emplace_back(
        op::Slice{output, part.output, std::exchange(first, first + program[part.output].width)});
}

void merge_in_graph(Program& program, std::vector<Op>& ops, const UseCounts& uses) {
  std::vector<std::vector<op::Matmul>> parts(ops.size());  // at the index of the first of them
  std::vector<bool> absorbed(ops.size());
  std::unordered_map<BufferId, std::vector<std::size_t>> firsts;  // by input
  for (std::size_t index = 0; index < ops.size(); ++index) {
    const op::Matmul* const matmul = mergeable(ops[index], uses);
    if (matmul == nullptr) continue;
    std::vector<std::size_t>& known = firsts[matmul->input];
    const auto like = std::ranges::find_if(
        known, [&](std::size_t first) { return are_alike(program, parts[first].front(), *matmul); });
    absorbed[index] = like != known.end();
    parts[absorbed[index] ? *like : known.emplace_back(index)].push_back(*matmul);
  }

  std::vector<Op> rewritten;
  for (std::size_t index = 0; index < ops.size(); ++index) {
    if (parts[index].size() > 1) {
      append_merged(program, parts[index], rewritten);
    } else if (!absorbed[index]) {
      rewritten.push_back(std::move(ops[index]));
    }
  }
  ops = std::move(rewritten);
}

}  // namespace

void merge_matmuls(Program& program) {
  UseCounts uses;
  for (const std::vector<Op>& ops : program.graphs) {
    for (const Op& op : ops) {
      for (const Weight& weight : weights_of(op)) ++uses[weight];
    }
  }
  for (std::vector<Op>& ops : program.graphs) merge_in_graph(program, ops, uses);
}

}  // namespace moesaic
