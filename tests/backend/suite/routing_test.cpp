#include <cmath>

#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

using op::RoutingRule;

constexpr auto kSigmoid = RoutingRule::Scoring::Sigmoid;
constexpr auto kSqrtSoftplus = RoutingRule::Scoring::SqrtSoftplus;

// `bias` has one value for each expert.
std::vector<RoutingRule> every_rule(const std::vector<float>& bias, int groups, int groups_kept) {
  return {
      {},
      {.renormalize = true},
      {.scale = 16},
      {.scoring = kSigmoid},
      {.scoring = kSigmoid, .renormalize = true, .scale = 2.5F},
      {.scoring = kSigmoid, .bias = bias},
      {kSigmoid, true, 2.5F, bias, groups, groups_kept},
      {.scoring = kSqrtSoftplus},
      {kSqrtSoftplus, true, 1.5F, bias, groups, groups_kept},
  };
}

std::vector<int> experts_in(const Output& experts, int row) {
  std::vector<int> ids(experts.buffer.width);
  for (std::size_t place = 0; place < ids.size(); ++place) ids[place] = experts.at<int>(row, place);
  return ids;
}

TEST_P(EveryBackend, RoutingMatchesTheReference) {
  struct Size {
    int tokens, experts, top_k, groups, groups_kept;
  };
  for (const auto [tokens, experts, top_k, groups, groups_kept] :
       {Size{50, 39, 6, 13, 2}, {3, 256, 8, 8, 4}}) {
    for (const RoutingRule& rule : every_rule(Problem(1).uniform(experts), groups, groups_kept)) {
      Problem problem(tokens, experts);
      const Routing routing = problem.ops.route(problem.floats(experts, 5), top_k, rule);
      EXPECT_TRUE(
          close(problem.on(GetParam(), routing.weights), problem.on_reference(routing.weights), 1e-6));
      EXPECT_TRUE(same_bits(problem.on(GetParam(), routing.experts), problem.on_reference(routing.experts)));
    }
  }
}

TEST_P(EveryBackend, PairsAreSortedByExpertAsInTheReference) {
  Problem problem(50);
  const Routing routing = problem.ops.route(problem.floats(37, 5), 6, {});
  for (const Value value : {routing.offsets, routing.source_rows, routing.pair_rows, routing.load})
    EXPECT_TRUE(same_bits(problem.on(GetParam(), value, {.threads = 3}), problem.on_reference(value)));
}

TEST_P(EveryBackend, EveryRulePicksDistinctExpertsWhateverTheScores) {
  constexpr int kExperts = 12;
  constexpr int kRows = 40;
  Problem source(1);
  std::vector<float> logits;
  for (const float value : {NAN, -INFINITY, 0.5F}) logits.insert(logits.end(), kExperts, value);
  while (logits.size() < std::size_t{kRows} * kExperts)
    logits.push_back(std::array{NAN, NAN, -INFINITY, -INFINITY, 0.0F, 1.0F, 3.0F}[source.between(0, 6)]);
  logits.back() = INFINITY;
  std::vector<float> bias(kExperts);
  bias[5] = -INFINITY;
  bias[10] = -2;

  for (const RoutingRule& rule : every_rule(bias, 4, 2)) {
    Problem problem(kRows);
    const Routing routing = problem.ops.route(problem.input(RowFormat::F32, kExperts, logits), 5, rule);
    const Output experts = problem.on(GetParam(), routing.experts);
    EXPECT_TRUE(same_bits(experts, problem.on_reference(routing.experts)));
    for (const int tied_row : {0, 1, 2})
      EXPECT_EQ(experts_in(experts, tied_row), (std::vector{0, 1, 2, 3, 4}));

    // Where the scores leave a weight undefined, any will do.
    const Output weights = problem.on(GetParam(), routing.weights);
    const Output expected = problem.on_reference(routing.weights);
    for (int row = 0; row < kRows; ++row) {
      for (int place = 0; place < expected.buffer.width; ++place) {
        if (!std::isfinite(expected.at<float>(row, place))) continue;
        EXPECT_NEAR(weights.at<float>(row, place), expected.at<float>(row, place), 1e-6 * rule.scale) << row;
      }
    }
  }
}

// The first token names one expert every time.
TEST_P(EveryBackend, GivenChoicesAreOnlyWeightedAndMayRepeatAnExpert) {
  constexpr int kExperts = 5;
  constexpr int kTopK = 4;
  const WeightInfo w8a8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};
  for (const RoutingRule& rule : {RoutingRule{kSqrtSoftplus, true, 1.5F}, RoutingRule{kSigmoid},
                                  RoutingRule{kSqrtSoftplus, false, 1, {9, 0, -9, 0, 3}}}) {
    Problem problem(21);
    ProgramBuilder& ops = problem.ops;
    std::vector<float> ids(kTopK, 3);
    while (std::ssize(ids) < std::ptrdiff_t{kTopK} * problem.counts[RowDomain::Tokens])
      ids.push_back(static_cast<float>(problem.between(0, kExperts - 1)));
    const Value logits = problem.floats(kExperts, 30);
    const Routing routing = ops.route(logits, kTopK, rule, problem.input(RowFormat::F32, kTopK, ids));
    std::vector<Weight> experts(kExperts);
    for (Weight& expert : experts) expert = problem.weight(w8a8, 40, 64);
    const Value y = ops.moe_sum(ops.grouped_matmul(problem.floats(64), experts, routing), routing);

    EXPECT_EQ(experts_in(problem.on(GetParam(), routing.experts), 0), std::vector(kTopK, 3));
    const Output together = problem.on(GetParam(), y, {.threads = 3});
    EXPECT_TRUE(close(together, problem.on_reference(y), 1e-5));
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), together));
  }
}

TEST_P(EveryBackend, GroupsRankByTheirBestTwoAndWeightsLeaveOutTheBias) {
  // Every score is 1/2. The first group has the best expert, but the second has the best pair.
  Problem problem(1);
  const Routing routing = problem.ops.route(problem.input(RowFormat::F32, 6, std::vector<float>(6)), 2,
                                            {kSigmoid, true, 3, {9, 0, 0, 5, -9, 6}, 2, 1});
  EXPECT_EQ(experts_in(problem.on(GetParam(), routing.experts), 0), (std::vector{5, 3}));
  const Output weights = problem.on(GetParam(), routing.weights);
  EXPECT_EQ(std::pair(weights.at<float>(0, 0), weights.at<float>(0, 1)), std::pair(1.5F, 1.5F));
}

}  // namespace
}  // namespace moesaic::test
