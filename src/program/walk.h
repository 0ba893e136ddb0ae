#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "program/plan.h"

// Ways to look over a plan without changing it.
namespace moesaic {

// In an order in which they can run.
void for_each_op(const Stage& stage, const std::function<void(const Op&)>& visit);
void for_each_op(const Plan& plan, const std::function<void(const Op&)>& visit);

std::vector<std::pair<BufferId, Access>> operands_of(Op op);

}  // namespace moesaic
