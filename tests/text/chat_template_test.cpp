#include "text/chat_template.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "core/error.h"
#include "core/io/files.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

Json json(std::string_view text) { return parse_json(text, "test"); }

constexpr std::string_view kGreeting = R"({"messages": [{"role": "user", "content": "Hi"}]})";
const ChatOptions kContinuing{.add_generation_prompt = false, .continue_final_message = true};

class ChatTemplateTest : public testing::Test {
 protected:
  ChatTemplate load(const std::optional<std::string>& source = {}) const {
    return ChatTemplate::load(folder_.path(), source).value();
  }

  std::string render(const std::string& source, std::string_view variables,
                     const ChatOptions& options = {}) const {
    return load(source).render(json(variables), options);
  }

  test::ScratchFolder folder_;
};

TEST_F(ChatTemplateTest, TakesTheFirstSourceThereIs) {
  EXPECT_FALSE(ChatTemplate::load(folder_.path()));
  folder_.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_FALSE(ChatTemplate::load(folder_.path()));
  folder_.write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(load().render(json(kGreeting), {}), "config");
  folder_.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(load().render(json(kGreeting), {}), "json");
  folder_.write("chat_template.jinja", "file");
  EXPECT_EQ(load().render(json(kGreeting), {}), "file");
  EXPECT_EQ(render("override", kGreeting), "override");
}

TEST_F(ChatTemplateTest, ReadsAFileSavedOnWindows) {
  folder_.write("chat_template.jinja", "\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r\nb\r\n");
  EXPECT_EQ(load().render(json(kGreeting), {}), "a\nb");
}

TEST_F(ChatTemplateTest, ChoosesANamedTemplateByWhetherToolsAreGiven) {
  const Json with_tools = json(R"({"messages": [], "tools": [{}]})");
  folder_.write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
      {"name": "rag", "template": "{% never compiled"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(load().render(json(kGreeting), {}), "plain");
  EXPECT_EQ(load().render(with_tools, {}), "tools");

  std::filesystem::create_directory(folder_.path() / "additional_chat_templates");
  folder_.write("additional_chat_templates/tool_use.jinja", "tools file");
  EXPECT_EQ(load().render(with_tools, {}), "tools file");
  EXPECT_THAT([&] { load().render(json(kGreeting), {}); }, ThrowsMessage<Error>(HasSubstr("\"default\"")));
}

TEST_F(ChatTemplateTest, NamesTheFileOfABadTemplate) {
  folder_.write("tokenizer_config.json", R"({"chat_template": 7})");
  EXPECT_THAT([&] { load(); },
              ThrowsMessage<Error>(HasSubstr("tokenizer_config.json: chat_template must be")));
  folder_.write("chat_template.jinja", "\n{% endif %}");
  EXPECT_THAT([&] { load(); },
              ThrowsMessage<Error>(HasSubstr("chat_template.jinja: chat template, line 2:")));
}

TEST_F(ChatTemplateTest, OffersSpecialTokens) {
  const std::string source =
      "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ unk_token }}{{ add_bos_token }}";
  const std::string tokens = R"("bos_token": {"content": "<s>"}, "eos_token": "</s>", "unk_token": null,
      "add_bos_token": true, "extra_special_tokens": {"image_token": "<i>"})";
  folder_.write("special_tokens_map.json", R"({"eos_token": "<old>", "pad_token": {"content": "<pad>"}})");
  folder_.write("tokenizer_config.json", "{" + tokens + "}");
  EXPECT_EQ(render(source, kGreeting), "<s>|<old>|<pad>|<i>|");
  folder_.write("tokenizer_config.json", "{" + tokens + R"(, "added_tokens_decoder": {}})");
  EXPECT_EQ(render(source, kGreeting), "<s>|</s>|<pad>|<i>|");
  EXPECT_EQ(render(source, R"({"messages": [], "bos_token": "mine"})"), "mine|</s>|<pad>|<i>|");
}

TEST_F(ChatTemplateTest, PreparesVariablesAsTransformersDoes) {
  EXPECT_EQ(render("{{ tools, documents, add_generation_prompt }}", kGreeting), "(None, None, True)");
  EXPECT_EQ(
      render("{{ messages }}", R"({"messages": [{"role": "assistant", "content": null, "reasoning": "r"}]})"),
      "[{'thinking': 'r', 'role': 'assistant', 'reasoning': 'r', 'reasoning_content': 'r'}]");
}

TEST_F(ChatTemplateTest, RefusesMalformedVariables) {
  EXPECT_THAT([&] { render("", "{}"); }, ThrowsMessage<Error>(HasSubstr("messages")));
  EXPECT_THAT([&] { render("", R"({"messages": [1]})"); }, ThrowsMessage<Error>(HasSubstr("messages")));
  Json variables = json(kGreeting);
  variables["messages"][0]["content"] = "\xC3";
  EXPECT_THAT([&] { load("").render(variables, {}); }, ThrowsMessage<Error>(HasSubstr("UTF-8")));
}

TEST_F(ChatTemplateTest, ReadsTheClockUnlessGivenATime) {
  const std::string source = "{{ strftime_now('%Y') }}";
  EXPECT_EQ(render(source, kGreeting, {.now = std::tm{.tm_year = 99}}), "1999");
  EXPECT_GE(std::stoi(render(source, kGreeting)), 2024);
}

TEST_F(ChatTemplateTest, ContinuesTheFinalMessage) {
  const std::string_view open = R"({"messages": [{"content": "It is"}, {"content": "It is "}]})";
  EXPECT_EQ(render("{% for m in messages %}<{{ m.content }}>{% endfor %}", open, kContinuing),
            "<It is><It is ");
  EXPECT_EQ(render("{% for m in messages %}<{{ m.content|trim }}>{% endfor %}", open, kContinuing),
            "<It is><It is");
  EXPECT_EQ(render("{% for part in messages[0].content %}<{{ part.text }}>{% endfor %}",
                   R"({"messages": [{"content": [{"text": "a"}, {"text": "b"}, {"type": "other"}]}]})",
                   kContinuing),
            "<a><b");
}

TEST_F(ChatTemplateTest, RefusesWhatCannotBeContinued) {
  const auto refused = [](const char* reason) { return ThrowsMessage<Error>(HasSubstr(reason)); };
  EXPECT_THAT([&] { render("", kGreeting, {.continue_final_message = true}); },
              refused("cannot both be true"));
  EXPECT_THAT([&] { render("", R"({"messages": []})", kContinuing); }, refused("no message"));
  EXPECT_THAT([&] { render("", R"({"messages": [{}]})", kContinuing); }, refused("no text"));
  EXPECT_THAT([&] { render("{{ messages[0].content[1:] }}", kGreeting, kContinuing); }, refused("whole"));
}

TEST_F(ChatTemplateTest, RendersOnSeveralThreadsAtOnce) {
  const ChatTemplate chat = load(
      "{% set ns = namespace(x='n') %}{% for i in range(300) %}{% set ns.x = ns.x ~ n %}{% endfor %}{{ ns.x "
      "}}");
  std::vector<std::jthread> threads;
  for (const char digit : {'1', '2', '3'}) {
    threads.emplace_back([&chat, digit] {
      const Json variables = {{"messages", Json::array()}, {"n", digit - '0'}};
      for (int i = 0; i < 10; ++i) EXPECT_EQ(chat.render(variables, {}), "n" + std::string(300, digit));
    });
  }
}

TEST_F(ChatTemplateTest, RendersTenThousandMessages) {
  Json messages = Json::array();
  const std::string content(300, 'x');
  for (int i = 0; i < 10'000; ++i)
    messages.push_back({{"role", i % 2 ? "assistant" : "user"}, {"content", content}});
  const std::string prompt = ChatTemplate::load(test::tiny_checkpoint("qwen3-moe-bf16"))
                                 .value()
                                 .render({{"messages", messages}}, {});
  EXPECT_GT(prompt.size(), 10'000 * content.size());
  EXPECT_THAT(prompt, EndsWith(content + "<|im_end|>\n<|im_start|>assistant\n"));
}

TEST_F(ChatTemplateTest, RendersPublishedTemplatesAsTransformersDid) {
  const auto data = test::shared_data("chat-templates");
  if (!data) GTEST_SKIP() << "../shared/data/chat-templates is absent";
  const Json expected = read_json(*data / "expected.json");
  std::tm now{};
  ASSERT_TRUE(strptime(expected.at("now").get<std::string>().c_str(), "%Y-%m-%dT%H:%M:%S", &now));
  ASSERT_FALSE(expected.at("templates").empty());

  for (const auto& [file, cases] : expected.at("templates").items()) {
    const ChatTemplate chat = load(read_file(*data / file));
    for (const auto& [name, outcome] : cases.items()) {
      SCOPED_TRACE(file + ", " + name);
      const Json& variables = expected.at("conversations").at(name);
      const auto rendering = [&] {
        return chat.render(variables,
                           {.add_generation_prompt = variables.at("add_generation_prompt"), .now = now});
      };
      if (outcome.contains("text")) {
        EXPECT_EQ(rendering(), outcome.at("text").get<std::string>());
      } else {
        EXPECT_THAT(rendering, ThrowsMessage<Error>(EndsWith(outcome.at("error").get<std::string>())));
      }
    }
  }
}

}  // namespace
}  // namespace moesaic
