#include <gmock/gmock.h>
#include <moesaic/llm.h>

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

TEST_F(Library, CancelsABatchWhoseWatchThrows) {
  const std::vector<std::string> bodies(50, R"({"prompt": "a", "max_tokens": 500, "ignore_eos": true})");
  int calls = 0;
  const auto watch = [&] {
    if (++calls == 2) throw std::domain_error("interrupted");
  };
  EXPECT_THROW(llm.post("/v1/completions", bodies, watch), std::domain_error);
  EXPECT_EQ(llm.generate("Once", kGreedy).finish_reason, "length");
}

}  // namespace
}  // namespace moesaic
