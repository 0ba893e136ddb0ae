#include "generate/generator.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>

#include "generate/run_batch.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using testing::HasSubstr;

constexpr int kModelLength = 4096;

// Spells the calls that it gets, with one letter for each.
class RecordingSink final : public EventSink {
 public:
  void open() override { calls_ += 'o'; }
  void write(std::size_t /*choice*/, std::vector<ChoiceOutput> /*outputs*/) override {
    calls_ += 'w';
    if (on_write) on_write();
  }
  void finish() override { calls_ += 'f'; }
  void close() override { ended_.set_value(calls_ + 'c'); }
  void fail(const RequestError& given) override {
    error = given;
    ended_.set_value(calls_ + '!');
  }
  void abort() noexcept override {}

  std::string wait() { return ended_.get_future().get(); }

  std::function<void()> on_write;
  std::optional<RequestError> error;

 private:
  std::string calls_;
  std::promise<std::string> ended_;
};

class Generating : public testing::Test {
 protected:
  static TextModel& model() {
    const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
    static TextModel loaded(folder, folder, {.max_model_len = kModelLength, .threads = 1}, {}, {});
    return loaded;
  }

  std::shared_ptr<const PreparedRequest> prepare(GenerateParams params, std::vector<TokenId> prompt = {5}) {
    return generator.inputs().prepare(
        {.input = std::vector{Prompt{std::move(prompt)}}, .params = std::move(params)});
  }

  Generator generator{model(), {.max_num_queued_reqs = 2, .log_outcomes = false}};
  const std::shared_ptr<RecordingSink> sink = std::make_shared<RecordingSink>();
};

TEST_F(Generating, RefusesTypedParametersThatAreOutOfRange) {
  const TokenId outside = model().info().vocabulary_size;
  const std::vector<TokenId> seven{7};
  const std::vector<std::pair<GenerateParams, std::string>> refusals{
      {{.n = 0}, "`n`"},
      {{.n = 2, .temperature = 0}, "`n` must be 1"},
      {{.temperature = NAN}, "temperature"},
      {{.min_p = 2}, "min_p"},
      {{.top_k = -2}, "top_k"},
      {{.top_p = 0}, "`top_p` must be above 0"},
      {{.repetition_penalty = 0}, "repetition_penalty"},
      {{.presence_penalty = NAN}, "presence_penalty"},
      {{.frequency_penalty = -3}, "`frequency_penalty` must be a number from -2 to 2"},
      {{.logit_bias = {{-1, 1}}}, "logit_bias"},
      {{.logit_bias = {{outside, 1}}}, "logit_bias"},
      {{.logit_bias = {{1, INFINITY}}}, "logit_bias"},
      {{.allowed_token_ids = std::vector{-1}}, "allowed_token_ids[0]"},
      {{.allowed_token_ids = model().tokenizer().encode("a", false), .bad_words = {"a"}},
       "allowed_token_ids"},
      {{.allowed_token_ids = seven, .min_tokens = 1, .stop_token_ids = seven}, "allowed_token_ids"},
      {{.bad_words = {""}}, "bad_words[0]"},
      {{.bad_words = std::vector(600, std::string(256, '\x01'))}, "tokens, and the limit is 262144"},
      {{.max_tokens = 0}, "max_tokens"},
      {{.max_tokens = kModelLength}, "maximum context length is 4096"},
      {{.max_tokens = 3, .min_tokens = 4}, "min_tokens"},
      {{.stop = {"a", ""}}, "stop[1]"},
      {{.stop_token_ids = {outside}}, "stop_token_ids[0]"},
      {{.thinking_token_budget = -2}, "thinking_token_budget"},
      {{.thinking_token_budget = 5, .requires_thinking_budget = true}, "--reasoning-parser"},
      {{.logprobs = 21}, "logprobs"},
      {{.prompt_logprobs = -1}, "prompt_logprobs"},
      {{.cache_salt = std::string(1025, 's')}, "cache_salt"},
  };
  for (const auto& refusal : refusals)
    EXPECT_THAT([&] { prepare(refusal.first); }, testing::ThrowsMessage<Error>(HasSubstr(refusal.second)));
  EXPECT_THAT([&] { prepare({}, {5, outside}); },
              testing::ThrowsMessage<RequestError>(HasSubstr("prompt[1]")));
  EXPECT_EQ(prepare({.max_tokens = kModelLength, .clips_max_tokens = true})->prompts[0].max_tokens,
            kModelLength - 1);
}

TEST_F(Generating, ToolsThatDoNotConstrainTheReplyStillEndUnclosedReasoning) {
  const GeneratorOptions options{.reasoning_parser = "qwen3", .tool_call_parser = "hermes"};
  const InputProcessor inputs(model(), options);
  Chat chat{.tools = {.tools = {{.name = "f", .strict = true}}, .parse_only = true}};
  chat.conversation.messages.push_back({.role = "user", .parts = {std::string("Hello")}});
  const auto request = inputs.prepare({.input = std::move(chat)});
  EXPECT_EQ(request->grammar_spec, nullptr);

  const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  const ChoiceParsers parsers = request->parsers(0, inputs.reply_format(), nullptr);
  ASSERT_NE(parsers.reasoning, nullptr);
  ReasoningSplit split = parsers.reasoning->push("<think>Hm." + call);
  split.append(parsers.reasoning->finish(Ending::Natural));
  EXPECT_EQ(split.reasoning, "Hm.");
  EXPECT_EQ(split.answer, call);
}

TEST_F(Generating, OnlyAReplyThatCanSpendItsThinkingBudgetGetsAForcer) {
  const auto has_forcer = [](const GeneratorOptions& options, const std::string& prompt, int budget) {
    const InputProcessor inputs(model(), options);
    GenerateRequest request{.params = {.max_tokens = 20, .thinking_token_budget = budget}};
    request.input = std::vector{Prompt{prompt}};
    return inputs.prepare(std::move(request))->engine_request(0, inputs.reply_format(), nullptr).forcer !=
           nullptr;
  };
  const GeneratorOptions parsing{.reasoning_parser = "qwen3"};
  EXPECT_TRUE(has_forcer(parsing, "<think>", 19));
  EXPECT_FALSE(has_forcer(parsing, "<think>", 20));
  EXPECT_FALSE(has_forcer(parsing, "<think>", -1));
  EXPECT_FALSE(has_forcer(parsing, "<think></think>", 0));
  EXPECT_FALSE(has_forcer({}, "<think>", 0));
}

TEST_F(Generating, ASinkIsClosedOnlyAfterTheRequestHasLeftTheQueue) {
  generator.admit(prepare({.n = 2, .max_tokens = 3, .ignore_eos = true}), sink)->start();
  EXPECT_EQ(sink->wait(), "owwwwwwfc");
  EXPECT_EQ(generator.open_requests(), 0);
}

TEST_F(Generating, AFullQueueRefusesUntilARequestEnds) {
  const auto first = generator.admit(prepare({.n = 2}), sink);
  try {
    generator.admit(prepare({}), sink);
    ADD_FAILURE() << "the request was admitted";
  } catch (const RequestError& error) {
    EXPECT_EQ(error.kind(), RequestError::Kind::Unavailable);
  }
  first->shut_down();
  first->start();
  EXPECT_EQ(sink->wait(), "!");
  EXPECT_EQ(sink->error->kind(), RequestError::Kind::Unavailable);
  EXPECT_NO_THROW(generator.admit(prepare({}), sink));
}

TEST_F(Generating, ABadGrammarFailsBeforeTheSinkOpens) {
  const GrammarSpec spec{.kind = GrammarSpec::Kind::Regex, .field = "structured_outputs.regex", .text = "("};
  generator.admit(prepare({.format = spec}), sink)->start();
  EXPECT_EQ(sink->wait(), "!");
  EXPECT_EQ(sink->error->kind(), RequestError::Kind::Invalid);
  EXPECT_EQ(sink->error->field(), "structured_outputs");
}

TEST_F(Generating, ASinkThatThrowsFailsItsRequest) {
  sink->on_write = [] { throw std::logic_error("broken"); };
  generator.admit(prepare({.max_tokens = 100, .ignore_eos = true}), sink)->start();
  EXPECT_EQ(sink->wait(), "ow!");
  EXPECT_EQ(sink->error->kind(), RequestError::Kind::Internal);
  EXPECT_EQ(generator.open_requests(), 0);
}

TEST_F(Generating, ABatchEndsEachRequestAfterItsLastOutput) {
  std::string received[2];
  const auto record = [&](std::size_t index, std::size_t, const ChoiceOutput& output) {
    received[index] += std::to_string(output.usage.generated_tokens) + (output.finish() ? "." : "");
    return true;
  };
  run_batch(generator, {.size = 2,
                        .request =
                            [&](std::size_t index) {
                              return prepare({.max_tokens = 2 + static_cast<int>(index), .ignore_eos = true});
                            },
                        .on_output = record,
                        .on_finished = [&](std::size_t index) { received[index] += "end"; }});
  EXPECT_THAT(received, testing::ElementsAre("12.end", "123.end"));
}

TEST_F(Generating, ABatchOfLargeRequestsKeepsFewOpen) {
  PreparedRequest large = *prepare({.max_tokens = 4, .ignore_eos = true});
  large.prompts[0].echo.resize(64 << 20);
  const auto request = std::make_shared<const PreparedRequest>(std::move(large));
  Generator unbounded(model(), {.bounds_queue = false, .log_outcomes = false});
  int open = 0;
  int max_open = 0;
  run_batch(unbounded, {.size = 40,
                        .request =
                            [&](std::size_t) {
                              max_open = std::max(max_open, ++open);
                              return std::shared_ptr(request);
                            },
                        .on_output = [](std::size_t, std::size_t, const ChoiceOutput&) { return true; },
                        .on_finished = [&](std::size_t) { --open; }});
  EXPECT_LE(max_open, 8);
  EXPECT_EQ(open, 0);
}

}  // namespace
}  // namespace moesaic
