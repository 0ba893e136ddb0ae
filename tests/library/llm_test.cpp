#include <gmock/gmock.h>
#include <moesaic/llm.h>

#include <chrono>
#include <future>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const std::filesystem::path kFolder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
const Sampling kGreedy{.max_tokens = 12, .temperature = 0};

class Library : public testing::Test {
 protected:
  const Llm llm{kFolder, {"--max-model-len", "512", "--threads=1", "--disable-log-stats"}};
  const Json expected = read_json(kFolder / "expected.json");
};

TEST_F(Library, ChatsAsTransformersDoes) {
  const Json& chat = expected["chats"][0];
  std::vector<ChatMessage> messages;
  for (const Json& message : chat["messages"]) messages.push_back({message["role"], message["content"]});
  const Completion reply = llm.chat(messages, {.temperature = 0});
  EXPECT_EQ(Json(reply.tokens), chat["reply_ids"]);
  EXPECT_EQ(reply.finish_reason, "stop");
}

TEST_F(Library, ScoresAsTransformersDoes) {
  double error = 0;
  std::size_t count = 0;
  for (const Json& text : expected["texts"]) {
    const Scores scores = llm.score(text["text"].get<std::string>());
    ASSERT_EQ(Json(scores.tokens), text["ids"]);
    ASSERT_EQ(scores.logprobs.size(), text["logprobs"].size());
    for (std::size_t at = 0; at < scores.logprobs.size(); ++at, ++count)
      error += std::abs(scores.logprobs[at] - text["logprobs"][at].get<double>());
  }
  EXPECT_LE(error / count, expected["tolerance"].get<double>());
}

TEST(LibraryCache, TakesTheTypesThatServeTakes) {
  const auto logprobs = [](std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--max-model-len=512", "--threads=1", "--spec-method=dspark"});
    std::string text;
    for (int number = 0; number < 40; ++number) text += std::to_string(number) + ' ';
    return Llm(test::tiny_checkpoint("deepseek_v32"), flags).score(text).logprobs;
  };
  const auto plain = logprobs({});
  EXPECT_EQ(logprobs({"--kv-cache-dtype=int8", "--kv-cache-dtype-skip-layers", "0", "1", "2"}), plain);
  EXPECT_NE(logprobs({"--attention-config.indexer_kv_dtype=fp8"}), plain);
}

TEST(LibraryCache, IsEmptyAfterAReset) {
  const Llm llm{kFolder, {"--max-model-len", "512", "--threads=1", "--enable-prompt-tokens-details"}};
  const auto cached_tokens = [&] {
    const Json body{{"prompt", std::vector(40, 5)}, {"max_tokens", 1}};
    const Json reply = Json::parse(llm.post("/v1/completions", {body.dump()}).at(0));
    return reply.at("usage").value("/prompt_tokens_details/cached_tokens"_json_pointer, 0);
  };
  cached_tokens();
  EXPECT_EQ(cached_tokens(), 32);
  EXPECT_TRUE(llm.reset_prefix_cache());
  EXPECT_EQ(cached_tokens(), 0);
}

TEST_F(Library, StreamsPiecesOfTheWholeAndStopsWhenTold) {
  std::string joined;
  const Completion whole = llm.generate("Once", kGreedy, [&](const Completion& piece) {
    joined += piece.text;
    return true;
  });
  EXPECT_EQ(joined, whole.text);
  EXPECT_EQ(whole.tokens.size(), 12U);

  const Completion cut = llm.generate("Once", kGreedy, [](const Completion&) { return false; });
  EXPECT_EQ(cut.tokens, std::vector{whole.tokens.front()});
  EXPECT_EQ(cut.finish_reason, "abort");
}

TEST_F(Library, GivesThreadsAndBatchesTheRepliesOfLoneCalls) {
  const auto sample = [&](int seed) { return llm.generate("The", {.seed = seed}).text; };
  std::vector<std::future<std::string>> threads;
  std::vector<std::string> bodies;
  for (int seed = 0; seed < 6; ++seed) {
    threads.push_back(std::async(std::launch::async, sample, seed));
    bodies.push_back(Json{{"prompt", "The"}, {"seed", seed}}.dump());
  }
  const std::vector<std::string> batch = llm.post("/v1/completions", bodies);
  for (int seed = 0; seed < 6; ++seed) {
    const std::string alone = sample(seed);
    EXPECT_EQ(threads[seed].get(), alone);
    EXPECT_EQ(Json::parse(batch[seed])["choices"][0]["text"], alone);
  }
}

TEST(LibraryWithParsers, RunsAToolLoopWithTheTokensOfTheRoute) {
  const Llm llm(kFolder, {"--max-model-len=512", "--threads=1", "--reasoning-parser=qwen3",
                          "--tool-call-parser=hermes", "--enable-auto-tool-choice"});
  Json body = Json::parse(R"({"tools": [{"type": "function", "function": {"name": "get_weather", "parameters":
      {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]})");
  const Sampling sampling{.max_tokens = 100, .temperature = 0, .extra = body.dump()};
  std::vector<ChatMessage> messages{{"user", "What is the weather in Paris?"}};
  std::size_t streamed_calls = 0;
  const Completion first = llm.chat(messages, sampling, [&](const Completion& piece) {
    streamed_calls += piece.tool_calls.size();
    return true;
  });
  ASSERT_EQ(first.tool_calls.size(), 1U);
  const ToolCall& call = first.tool_calls[0];
  EXPECT_EQ(call.name, "get_weather");
  EXPECT_EQ(Json::parse(call.arguments), (Json{{"city", "Paris"}}));
  EXPECT_EQ(streamed_calls, 1U);
  EXPECT_EQ(first.finish_reason, "tool_calls");
  EXPECT_NE(first.reasoning, "");
  EXPECT_THAT(first.text, testing::Not(HasSubstr("<")));

  messages.insert(messages.end(), {{"assistant", "", {call}}, {"tool", "sunny", {}, call.id}});
  const Json function = {{"name", call.name}, {"arguments", call.arguments}};
  const Json calls = Json::array({{{"id", call.id}, {"type", "function"}, {"function", function}}});
  body["messages"] = {{{"role", "user"}, {"content", messages[0].content}},
                      {{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}},
                      {{"role", "tool"}, {"content", "sunny"}, {"tool_call_id", call.id}}};
  body.update({{"max_tokens", 100}, {"temperature", 0}, {"return_token_ids", true}});
  const Json posted = Json::parse(llm.post("/v1/chat/completions", {body.dump()}).at(0));
  EXPECT_EQ(Json(llm.chat(messages, sampling).tokens), posted["choices"][0]["token_ids"]);
}

TEST_F(Library, GivesANamedCallThatIsCutOffAsText) {
  const std::string extra =
      R"({"tool_choice": {"function": {"name": "f"}}, "tools": [{"function": {"name": "f",
      "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]})";
  const Completion reply = llm.chat({{"user", "Hello"}}, {.max_tokens = 2, .temperature = 0, .extra = extra});
  EXPECT_EQ(reply.finish_reason, "length");
  EXPECT_TRUE(reply.tool_calls.empty());
  EXPECT_THAT(reply.text, testing::StartsWith("{"));
}

TEST_F(Library, TakesOtherFieldsFromExtra) {
  std::vector<std::size_t> sizes;
  const Sampling sampling{
      .max_tokens = 6, .temperature = 0, .extra = R"({"echo": true, "stream_interval": 3, "max_tokens": 2})"};
  const Completion reply = llm.generate("Once", sampling, [&](const Completion& piece) {
    sizes.push_back(piece.tokens.size());
    return true;
  });
  EXPECT_EQ(sizes, (std::vector<std::size_t>{1, 3, 2}));
  EXPECT_EQ(reply.text, "Once" + llm.generate("Once", {.max_tokens = 6, .temperature = 0}).text);
}

TEST_F(Library, PostsToTheTokenizersRoutes) {
  const Json tokens = Json::parse(llm.post("/tokenize", {R"({"prompt": "Once upon"})"}).at(0))["tokens"];
  EXPECT_EQ(llm.post("/detokenize", {Json{{"tokens", tokens}}.dump()}).at(0), R"({"prompt":"Once upon"})");
}

TEST_F(Library, NamesAFaultAndGoesOn) {
  const auto refuses = [](const char* words) { return ThrowsMessage<LlmError>(HasSubstr(words)); };
  EXPECT_THAT([&] { llm.generate("a", {.top_p = 7}); }, refuses("top_p"));
  EXPECT_THAT([&] { llm.generate("a", {.extra = "{"}); }, refuses("Sampling::extra"));
  EXPECT_THAT([&] { llm.generate("\xff"); }, refuses("UTF-8"));
  EXPECT_THAT([&] { llm.post("/nowhere", {"{}"}); }, refuses("/nowhere"));
  EXPECT_THAT([&] { llm.post("/v1/completions", {R"({"prompt": "a", "stream": true})"}); },
              refuses("stream"));
  EXPECT_THAT([&] { const Llm other(kFolder, {"-dp", "2", "-dpl", "1"}); }, refuses("one node"));
  EXPECT_THAT([&] { const Llm other(kFolder / "absent"); }, refuses("absent"));
  EXPECT_EQ(llm.generate("Once", kGreedy).finish_reason, "length");
}

// A watch may be slow, so a call for each finished request would throttle the batch.
TEST_F(Library, PacesTheWatchByTimeAndNotByRequests) {
  const std::vector<std::string> bodies(200, R"({"prompt": "a", "max_tokens": 1})");
  std::vector<std::chrono::steady_clock::time_point> calls;
  llm.post("/v1/completions", bodies, [&] { calls.push_back(std::chrono::steady_clock::now()); });
  ASSERT_FALSE(calls.empty());
  for (std::size_t i = 1; i < calls.size(); ++i)
    EXPECT_GE(calls[i] - calls[i - 1], std::chrono::milliseconds(50));
}

TEST_F(Library, CancelsABatchWhoseWatchThrows) {
  const std::vector<std::string> bodies(2000, R"({"prompt": "a", "max_tokens": 500, "ignore_eos": true})");
  int calls = 0;
  const auto watch = [&] {
    if (++calls == 2) throw std::domain_error("interrupted");
  };
  EXPECT_THROW(llm.post("/v1/completions", bodies, watch), std::domain_error);
  EXPECT_EQ(llm.generate("Once", kGreedy).finish_reason, "length");
}

}  // namespace
}  // namespace moesaic
