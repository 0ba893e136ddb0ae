#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/dispatch/routing.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

Scoring scoring_of(const op::RoutingRule& rule) {
  switch (rule.scoring) {
    case op::RoutingRule::Scoring::Sigmoid: return Scoring::Sigmoid;
    case op::RoutingRule::Scoring::SqrtSoftplus: return Scoring::SqrtSoftplus;
    case op::RoutingRule::Scoring::Softmax: break;
  }
  return Scoring::Softmax;
}

GroupingArguments lower(Binder& b, const op::GroupByExpert& op) {
  return {b.rows(op.experts), b.rows(op.offsets), b.rows(op.source_rows), b.rows(op.pair_rows),
          b.rows(op.load)};
}

Launch bind_routing(Binder& b, BufferId experts, const RouteArguments& route,
                    const GroupingArguments& grouping) {
  const Rows rows = b.plan[experts].rows;
  const RoutingArguments arguments{b.live(rows), route, grouping, b.constant(std::vector{0})};
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_routing(arguments, rows.count(max_rows), stream);
  };
}

}  // namespace

Launch bind_op(Binder& binder, const op::Route& op) {
  const op::RoutingRule& rule = op.rule;
  if (const int experts = binder.plan[op.logits].width; experts + rule.groups > kRoutingWords)
    fail("--device cuda: a layer may have {} experts, and the model's have {}", kRoutingWords - rule.groups,
         experts);
  const RouteArguments route{binder.rows(op.logits),
                             binder.rows(op.choices),
                             binder.rows(op.experts),
                             binder.rows(op.weights),
                             binder.constant(rule.bias),
                             scoring_of(rule),
                             rule.renormalize,
                             rule.scale,
                             rule.groups,
                             rule.groups_kept};
  return bind_routing(binder, op.experts, route,
                      op.grouping ? lower(binder, *op.grouping) : GroupingArguments{});
}

Launch bind_op(Binder& binder, const op::GroupByExpert& op) {
  return bind_routing(binder, op.experts, {}, lower(binder, op));
}

}  // namespace moesaic::cuda
