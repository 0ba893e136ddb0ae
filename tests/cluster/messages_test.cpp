#include "cluster/messages.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "core/error.h"

namespace moesaic::message {
namespace {

// No field has its default.
AddRequest full_add_request() {
  return {.replica = 3,
          .id = RequestId{1} << 40,
          .request = {.prompt = {1, 2, 3},
                      .sampling = {0.7F, 0.01F, 5, 0.9F},
                      .seed = ~std::uint64_t{0},
                      .max_tokens = 9,
                      .stop_tokens = {4},
                      .logprobs = 0,
                      .prompt_logprobs = 2,
                      .penalties = {1.1F, 0.2F, -0.3F},
                      .logit_bias = {{5, -1.5F}},
                      .allowed_tokens = {6, 7},
                      .bad_words = {{8}, {9, 10}},
                      .min_tokens = 1,
                      .priority = -7,
                      .cache_salt = std::string("a\0\xFF", 3)},
          .constraint = ConstraintOptions{{2}, "</think>", "other", {"<tool_call>"}, "<think>"},
          .grammar = GrammarSpec{
              GrammarSpec::Kind::Tools,
              "tools",
              "text",
              {"a", ""},
              {ToolChoice::Named, {{"f", "{}", true}}, false, CallGrammar::Alone, 3, 4, false, "end"},
              {{GrammarSpec::Kind::Regex, "field"}},
              true,
              true}};
}

Output full_output() {
  const ScoredToken scored{7, -INFINITY, 3, {{1, -0.0F}, {2, -1e-40F}}};
  const std::chrono::steady_clock::time_point time(std::chrono::nanoseconds(12));
  return {{.replica = 2,
           .updates = {{.id = 5,
                        .prompt_logprobs = {scored},
                        .tokens = {{.token = 8}, scored},
                        .finish = FinishReason::Error,
                        .error = "why",
                        .scheduled = time,
                        .cached_tokens = 16}},
           .stats = SchedulerStats{1, 2, {3, 4}, {5, 6}, {7, 8}, 9, 10, 11, 12, 13, 14, 15, 16, {17, 18}}},
          time + std::chrono::seconds(1)};
}

std::vector<Any> one_of_each() {
  return {Kernels{"avx2", 1}, Loaded{4096, 300},      Wake{7},      Experts{{{1, 2}, {}}}, full_add_request(),
          AbortRequest{1, 2}, ResetPrefixCache{1, 2}, full_output()};
}

template <typename Message>
Message sent(const Message& message) {
  return std::get<Message>(decode(encode(message)));
}

TEST(Messages, ARequestArrivesWhole) {
  const auto fields = [](const AddRequest& added) {
    const Request& r = added.request;
    const GrammarSpec& spec = added.grammar.value();
    const Tool& tool = spec.tool_use.tools.at(0);
    return std::tuple(added.replica, added.id, r.prompt, r.sampling.temperature, r.sampling.min_p,
                      r.sampling.top_k, r.sampling.top_p, r.seed, r.max_tokens, r.stop_tokens, r.logprobs,
                      r.prompt_logprobs, r.penalties.repetition, r.penalties.presence, r.penalties.frequency,
                      r.logit_bias, r.allowed_tokens, r.bad_words, r.min_tokens, r.priority, r.cache_salt,
                      added.constraint.value().end_tokens, added.constraint->reasoning_end, spec.kind,
                      spec.field, spec.text, spec.choices, spec.tool_use.choice, spec.tool_use.parallel_calls,
                      tool.name, tool.parameters, tool.strict, spec.tool_use.grammar, spec.tool_use.format,
                      spec.tool_use.earlier_calls, spec.tool_use.streams, spec.tool_use.reasoning_end,
                      spec.alternative.value().kind, spec.alternative->field, spec.disable_any_whitespace,
                      spec.disable_additional_properties, added.constraint->other_reasoning_end,
                      added.constraint->call_starts, added.constraint->reasoning_start);
  };
  EXPECT_TRUE(fields(sent(full_add_request())) == fields(full_add_request()));
}

TEST(Messages, AThinkingBudgetArrivesWhole) {
  const auto fields = [](const AddRequest& added) {
    const auto& [tokens, closers, marker_tokens, rules, harmony] = added.thinking_budget.value();
    return std::tuple(tokens, closers, marker_tokens, rules.openers, rules.closers, rules.needs_opener,
                      rules.call_starts, rules.free_calls.value().choice, harmony.value().tool_use.choice,
                      harmony->is_open);
  };
  const ToolUse use{.choice = ToolChoice::Auto};
  AddRequest added;
  added.thinking_budget = {5, {{1, 2}, {3}}, {4}, {{"a", "b"}, {"c", "d"}, true, {"e"}, use}, {{use, true}}};
  EXPECT_TRUE(fields(sent(added)) == fields(added));
}

TEST(Messages, AnOutputKeepsItsBitsAndSendsOnlyTheAlternativesThatItHas) {
  const auto bits = [](const std::vector<ScoredToken>& tokens) {
    std::vector<std::int32_t> words;
    for (const auto& [token, logprob, rank, top] : tokens) {
      words.insert(words.end(),
                   {token, std::bit_cast<std::int32_t>(logprob), rank, static_cast<int>(top.size())});
      for (const TokenLogprob& other : top)
        words.insert(words.end(), {other.token, std::bit_cast<std::int32_t>(other.logprob)});
    }
    return words;
  };
  const auto fields = [&](const Output& message) {
    const RequestUpdate& update = message.output.updates.at(0);
    return std::tuple(message.output.replica, message.output.stats, message.sent, update.id,
                      bits(update.prompt_logprobs), bits(update.tokens), update.finish, update.error,
                      update.scheduled, update.cached_tokens);
  };
  EXPECT_TRUE(fields(sent(full_output())) == fields(full_output()));
  EXPECT_LT(encode(Output{{.updates = {{.tokens = {{.token = 8}}}}}}).size(), 80U);
}

TEST(Messages, SmallMessagesArriveWhole) {
  const Loaded loaded = sent(Loaded{4096, 300});
  EXPECT_EQ(sent(Experts{{{1, 2}, {}}}).counts, (ExpertCounts{{1, 2}, {}}));
  const Kernels kernels = sent(Kernels{"avx2", 9});
  const AbortRequest aborted = sent(AbortRequest{1, 2});
  EXPECT_TRUE(kernels.name == "avx2" && kernels.digest == 9 && aborted.replica == 1 && aborted.id == 2);
  EXPECT_TRUE(loaded.max_model_len == 4096 && loaded.kv_blocks == 300 && sent(Wake{7}).round == 7);
}

TEST(Messages, AMessageThatIsCutShortOrGoesOnIsRefused) {
  for (const Any& message : one_of_each()) {
    const std::string bytes = encode(message);
    for (std::size_t length = 0; length < bytes.size(); ++length)
      EXPECT_THROW(decode(bytes.substr(0, length)), Error);
    EXPECT_THROW(decode(bytes + '\0'), Error);
  }
}

// A length taken on trust would end in std::bad_alloc or std::length_error.
TEST(Messages, ADamagedMessageIsRefusedOrIsAnotherMessage) {
  std::mt19937 random(1);
  int refused = 0;
  for (const Any& message : one_of_each()) {
    for (int trial = 0; trial < 500; ++trial) {
      std::string bytes = encode(message);
      bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        const std::string again = encode(decode(bytes));
        EXPECT_EQ(again.size(), bytes.size());
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace moesaic::message
