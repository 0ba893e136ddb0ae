#include "program/sampling.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "backend/suite/harness.h"
#include "core/arithmetic.h"

namespace moesaic::test {
namespace {

Value sample(Problem& problem, int vocabulary, const std::vector<float>& logits,
             const std::vector<SampleRequest>& requests, const std::vector<LogitEdit>& edits = {},
             const std::vector<std::uint32_t>& masks = {}) {
  SampleInputs inputs = problem.ops.sample_inputs(RowDomain::Tokens, vocabulary);
  if (!edits.empty())
    inputs.edits = problem.input(RowFormat::Bytes, vocabulary * int{sizeof(LogitEdit)}, edits);
  if (!masks.empty()) inputs.masks = problem.input(RowFormat::I32, ceil_div(vocabulary, 32), masks);
  inputs.requests = problem.input(RowFormat::Bytes, sizeof(SampleRequest), requests);
  return problem.ops.sample(problem.input(RowFormat::F32, vocabulary, logits), inputs);
}

template <typename T>
T pick(Problem& problem, std::initializer_list<T> choices) {
  return choices.begin()[problem.random() % choices.size()];
}

std::vector<float> logits_with_ties(Problem& problem, int vocabulary) {
  std::vector<float> logits = problem.uniform(problem.counts[RowDomain::Tokens] * vocabulary, 6);
  for (float& logit : logits) logit = std::round(logit * 4) / 4;
  return logits;
}

std::vector<SampleRequest> random_requests(Problem& problem) {
  std::vector<SampleRequest> requests(problem.counts[RowDomain::Tokens]);
  for (SampleRequest& request : requests) {
    request = {{pick(problem, {0.0F, 0.3F, 1.0F, 4.0F}), pick(problem, {0.0F, 0.0F, 0.07F}),
                pick(problem, {0, 0, 1, 7, 1000}), pick(problem, {1.0F, 0.93F, 0.41F, 1e-6F})},
               problem.random(),
               problem.between(0, 99),
               pick(problem, {-1, -1, -1, 2}),
               problem.between(-1, kMaxTopLogprobs)};
  }
  return requests;
}

void expect_the_reference_tokens(const Problem& problem, const Candidate& candidate, Value result) {
  const Output actual = problem.on(candidate, result, {.threads = 2});
  const Output expected = problem.on_reference(result);
  for (std::size_t row = 0; row < expected.rows.size(); ++row) {
    const auto got = actual.at<SampledToken>(row);
    const auto wanted = expected.at<SampledToken>(row);
    ASSERT_EQ(std::tuple(got.token, got.rank, got.top_count),
              std::tuple(wanted.token, wanted.rank, wanted.top_count))
        << row;
    EXPECT_NEAR(got.logprob, wanted.logprob, 1e-5);
    for (int i = 0; i < wanted.top_count; ++i) {
      EXPECT_EQ(got.top[i].token, wanted.top[i].token);
      EXPECT_NEAR(got.top[i].logprob, wanted.top[i].logprob, 1e-5);
    }
  }
}

TEST_P(EveryBackend, SamplingMatchesTheReference) {
  for (const int vocabulary : {3, 150}) {
    Problem problem(400);
    const std::vector<float> logits = logits_with_ties(problem, vocabulary);
    expect_the_reference_tokens(problem, GetParam(),
                                sample(problem, vocabulary, logits, random_requests(problem)));
  }
}

TEST_P(EveryBackend, TopPMatchesTheReferenceFromFlatToPeakedVocabularies) {
  constexpr int kVocabulary = 2311;
  constexpr int kRows = 30;
  Problem problem(kRows);
  std::vector<float> logits;
  std::vector<SampleRequest> requests;
  for (int row = 0; row < kRows; ++row) {
    const std::vector<float> values =
        problem.uniform(kVocabulary, std::array{0.0F, 0.01F, 1.0F, 5.0F, 99.0F}[row % 5]);
    logits.insert(logits.end(), values.begin(), values.end());
    requests.push_back({{.top_k = row < kRows / 2 ? 0 : 40, .top_p = std::array{0.1F, 0.8F, 0.99F}[row % 3]},
                        problem.random(),
                        row});
  }
  expect_the_reference_tokens(problem, GetParam(), sample(problem, kVocabulary, logits, requests));
}

// Every row has edits and a mask in its buffers, also past what its request asks for.
TEST_P(EveryBackend, EditsAndMasksMatchTheReference) {
  constexpr int kRows = 100;
  for (const int vocabulary : {5, 64, 301}) {
    Problem problem(kRows);
    const std::vector<float> logits = logits_with_ties(problem, vocabulary);
    std::vector<SampleRequest> requests = random_requests(problem);
    std::vector<LogitEdit> edits;
    std::vector<std::uint32_t> masks;
    std::vector<TokenId> tokens(vocabulary);
    std::iota(tokens.begin(), tokens.end(), 0);
    for (SampleRequest& request : requests) {
      request.edit_count = pick(problem, {0, 1, vocabulary / 2, vocabulary});
      request.masked = problem.between(0, 1);
      std::ranges::shuffle(tokens, problem.random);
      for (const TokenId token : tokens) {
        edits.push_back({token, pick(problem, {0.0F, 0.0F, 3.5F, -7.0F, -INFINITY}),
                         pick(problem, {1.0F, 1.3F, 0.6F}), pick(problem, {0.0F, 0.7F, -2.0F})});
      }
      for (int word = 0; word < ceil_div(vocabulary, 32); ++word)
        masks.push_back(pick(problem, {0U, ~0U, static_cast<std::uint32_t>(problem.random())}));
    }
    expect_the_reference_tokens(problem, GetParam(),
                                sample(problem, vocabulary, logits, requests, edits, masks));
  }
}

TEST_P(EveryBackend, TheOnlyAllowedTokenIsChosenAndToken0IfAllAreBanned) {
  constexpr int kVocabulary = 37;
  constexpr TokenId kLast = kVocabulary - 1;
  std::vector<SampleRequest> requests;
  std::vector<LogitEdit> edits;
  std::vector<std::uint32_t> masks;
  std::vector<TokenId> expected;
  for (const SamplingParams params : {SamplingParams{.temperature = 0}, {}, {0.5F, 0.1F, 3, 0.9F}}) {
    for (const bool by_mask : {false, true}) {
      for (const bool spare_last : {false, true}) {
        const int banned = spare_last ? kLast : kVocabulary;
        requests.push_back({.params = params,
                            .top_logprobs = 2,
                            .edit_count = by_mask ? 0 : banned,
                            .masked = by_mask ? 1 : 0});
        for (TokenId token = 0; token < kVocabulary; ++token) edits.push_back({token, -INFINITY});
        masks.insert(masks.end(), {0, ~0U << (banned - 32)});  // the bits past the vocabulary mean nothing
        expected.push_back(spare_last ? kLast : 0);
      }
    }
  }
  Problem problem(static_cast<int>(requests.size()));
  const Value result =
      sample(problem, kVocabulary, logits_with_ties(problem, kVocabulary), requests, edits, masks);
  const Output tokens = problem.on(GetParam(), result);
  for (std::size_t row = 0; row < expected.size(); ++row)
    EXPECT_EQ(tokens.at<SampledToken>(row).token, expected[row]) << row;
  expect_the_reference_tokens(problem, GetParam(), result);
}

TEST_P(EveryBackend, DrawsFollowTheFilteredDistribution) {
  constexpr int kDraws = 4000;
  // top_k drops token 0. Of the remaining 0.95, the best three exceed 0.85 of it, so top_p drops token 4.
  const std::vector<double> probabilities{0.05, 0.4, 0.15, 0.3, 0.1};
  const std::vector<double> kept{0, 0.4 / 0.85, 0.15 / 0.85, 0.3 / 0.85, 0};
  std::vector<float> logits;
  std::vector<SampleRequest> requests;
  for (int draw = 0; draw < kDraws; ++draw) {
    for (const double probability : probabilities)
      logits.push_back(static_cast<float>(2 * std::log(probability)));
    requests.push_back({{.temperature = 2, .top_k = 4, .top_p = 0.85F}, 7, draw});
  }
  Problem problem(kDraws);
  const Output tokens = problem.on(GetParam(), sample(problem, 5, logits, requests));
  std::vector<double> frequencies(5);
  for (int draw = 0; draw < kDraws; ++draw)
    frequencies.at(tokens.at<SampledToken>(draw).token) += 1.0 / kDraws;
  for (int token = 0; token < 5; ++token) {
    EXPECT_NEAR(frequencies[token], kept[token], 4 * std::sqrt(kept[token] * (1 - kept[token]) / kDraws));
  }
}

TEST_P(EveryBackend, OneLogitThatIsNotFiniteFailsItsRowAlone) {
  constexpr int kRows = 24;
  for (const int vocabulary : {3, 700}) {
    Problem problem(kRows);
    std::vector<float> logits = problem.uniform(kRows * vocabulary, 6);
    for (int row = 1; row < kRows; row += 2) {
      const int token = row < 6 ? vocabulary - 1 : problem.between(0, vocabulary - 1);
      logits[row * vocabulary + token] = std::array{NAN, INFINITY, -INFINITY}[row / 2 % 3];
    }
    std::vector<SampleRequest> requests(kRows);
    for (SampleRequest& request : requests) {
      request = {.params = {.temperature = pick(problem, {0.0F, 1.0F})},
                 .given_token = pick(problem, {-1, 1}),
                 .top_logprobs = pick(problem, {-1, 2})};
    }
    const Output tokens = problem.on(GetParam(), sample(problem, vocabulary, logits, requests));
    for (int row = 0; row < kRows; ++row) {
      EXPECT_EQ(tokens.at<SampledToken>(row).failed(), row % 2 == 1) << row;
      EXPECT_THAT(tokens.at<SampledToken>(row).token,
                  testing::AllOf(testing::Ge(0), testing::Lt(vocabulary)));
    }
  }
}

}  // namespace
}  // namespace moesaic::test
