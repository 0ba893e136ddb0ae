#include "text/grammar/compile_queue.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "core/threads/work_checkpoint.h"
#include "core/threads/work_guard.h"
#include "support/paths.h"
#include "support/submission.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {
namespace {

// A compile of a text that starts with "slow" lasts until it is released. Each ends by throwing its text.
class CompileQueueTest : public testing::Test {
 protected:
  struct Client {
    std::atomic<bool> is_there{true};
    std::promise<std::string> told;

    std::string wait() {
      std::future<std::string> message = told.get_future();
      return message.wait_for(kPatience) == std::future_status::ready ? message.get() : "nothing";
    }
  };

  ~CompileQueueTest() override { released = true; }

  Client& ask(const std::string& text) {
    Client& client = clients.emplace_back();
    const auto done = [&client](const auto& /*grammar*/, const std::exception_ptr& fault) {
      try {
        std::rethrow_exception(fault);
      } catch (const Error& error) {
        client.told.set_value(error.what());
      }
    };
    queue.add({GrammarSource::Notation::Ebnf, text}, {[&client] { return client.is_there.load(); }, done});
    return client;
  }

  std::shared_ptr<const Grammar> compile(const GrammarSource& source) {
    if (source.text.starts_with("slow")) {
      ++slow_starts;
      const std::shared_ptr<void> count_end(nullptr, [&](void*) { ++slow_ends; });
      while (!released) spend_work();
    }
    throw Error(source.text);
  }

  static bool reaches(const std::atomic<int>& count, int wanted) {
    const auto end = std::chrono::steady_clock::now() + kPatience;
    while (count < wanted && std::chrono::steady_clock::now() < end)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return count >= wanted;
  }

  std::atomic<bool> released{false};
  std::atomic<int> slow_starts{0};
  std::atomic<int> slow_ends{0};
  std::list<Client> clients;
  CompileQueue queue{[this](const GrammarSource& source) { return compile(source); }, 2};
};

TEST_F(CompileQueueTest, EqualCompilesAreOneWhichOutlivesItsFirstClient) {
  Client& first = ask("slow");
  ASSERT_TRUE(reaches(slow_starts, 1));
  Client& second = ask("slow");
  Client& third = ask("slow");
  first.is_there = false;
  EXPECT_EQ(ask("quick").wait(), "quick");
  released = true;
  EXPECT_EQ(second.wait(), "slow");
  EXPECT_EQ(third.wait(), "slow");
  EXPECT_EQ(slow_starts, 1);
}

TEST_F(CompileQueueTest, AnAbandonedCompileStopsAndCanBeAskedForAgain) {
  Client& client = ask("slow");
  ASSERT_TRUE(reaches(slow_starts, 1));
  client.is_there = false;
  ASSERT_TRUE(reaches(slow_ends, 1));
  released = true;
  EXPECT_EQ(ask("slow").wait(), "slow");
}

TEST_F(CompileQueueTest, SlowCompilesArePreemptedByAQuickOneAndStillFinish) {
  std::vector<Client*> slow;
  for (int number = 0; number < 4; ++number) slow.push_back(&ask(fmt::format("slow{}", number)));
  EXPECT_EQ(ask("quick").wait(), "quick");
  released = true;
  for (int number = 0; number < 4; ++number) EXPECT_EQ(slow[number]->wait(), fmt::format("slow{}", number));
}

TEST(StoppedCompile, EndsAtTheCallersCheckpointAndIsNotRemembered) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  const GrammarCompiler compiler(*tokenizer);
  compiler.compile(
      grammar_source({.kind = GrammarSpec::Kind::Regex, .text = "a"}));  // This indexes the vocabulary.
  const GrammarSpec spec{.kind = GrammarSpec::Kind::Regex, .text = "a.{20}"};
  {
    const WorkCheckpoint checkpoint([](auto) { throw WorkStopped(); });
    EXPECT_THROW(compiler.compile(grammar_source(spec)), WorkStopped);
  }
  EXPECT_EQ(compiler.find(grammar_source(spec)), nullptr);
  EXPECT_NE(compiler.compile(grammar_source(spec)), nullptr);
}

}  // namespace
}  // namespace moesaic
