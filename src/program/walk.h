#pragma once

#include <functional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "program/plan.h"

// Ways to look over a plan without changing it.
namespace moesaic {

// In an order in which they can run.
void for_each_op(const Stage& stage, const std::function<void(const Op&)>& visit);
void for_each_op(const Plan& plan, const std::function<void(const Op&)>& visit);

std::vector<std::pair<BufferId, Access>> operands_of(Op op);

// The weights of some ops: each once, in order of first use.
class DistinctWeights {
 public:
  void add(const Op& op);
  const std::vector<Weight>& in_order() const { return in_order_; }

 private:
  std::unordered_set<Weight> seen_;
  std::vector<Weight> in_order_;
};

std::vector<Weight> weights_of(const Plan& plan);

// The caches come last.
std::size_t bytes_before_caches(const Plan& plan);
// Whether it reads or writes rows that are sorted by expert.
bool is_of_experts(const Plan& plan, const Op& op);

}  // namespace moesaic
