#include "text/chat/prompter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "core/io/files.h"
#include "support/paths.h"
#include "text/chat/conversation.h"

namespace moesaic::chat {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

const Tokenizer& tiny_qwen() {
  static const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  return *tokenizer;
}

ChatTemplate template_of(const std::string& source) {
  static const test::ScratchFolder folder;
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  return *ChatTemplate::load(folder.path(), source);
}

Call call_of(std::string id, std::string name, std::string arguments) {
  Json parsed = Json::parse(arguments, nullptr, false);
  return {std::move(name),
          std::move(arguments),
          parsed.is_object() ? parsed : Json(),
          {{"id", std::move(id)}, {"type", "function"}}};
}

// A Talker makes conversations in which each piece of text is a word of its own.
class Talker {
 public:
  explicit Talker(unsigned seed) : random_(seed) {}

  // Returns a system message or two, and then questions, each with rounds of calls and results.
  Conversation ordinary() {
    Conversation conversation = with_lists();
    std::vector<Message>& messages = conversation.messages;
    for (int left = pick(3); left > 0; --left) messages.push_back(said(pick(2) ? "system" : "developer"));
    for (int questions = 1 + pick(3); questions > 0; --questions) {
      messages.push_back(said("user"));
      for (int rounds = pick(3); rounds > 0; --rounds) {
        const Message turn = messages.emplace_back(calling());
        for (const Call& call : turn.calls)
          messages.emplace_back(said("tool")).fields["tool_call_id"] = call.fields["id"];
      }
      if (questions > 1) messages.push_back(said("assistant"));
    }
    return conversation;
  }

  Conversation disorderly() {
    constexpr const char* kRoles[] = {"system", "developer", "user", "assistant",
                                      "tool",   "function",  "judge"};
    Conversation conversation = with_lists();
    for (int left = 1 + pick(7); left > 0; --left)
      conversation.messages.push_back(pick(5) == 0 ? calling() : said(kRoles[pick(7)]));
    return conversation;
  }

  const std::vector<std::string>& words() const { return words_; }

 private:
  int pick(unsigned count) { return static_cast<int>(random_() % count); }
  std::string word() { return words_.emplace_back(fmt::format("w{}x", words_.size())); }

  Conversation with_lists() {
    Conversation conversation;
    for (int left = pick(3); left > 0; --left) {
      Json function = {{"name", word()}};
      if (pick(4) > 0) function["description"] = "It helps.";
      if (pick(4) > 0)
        function["parameters"] =
            Json::parse(R"({"type": "object", "properties": {"q": {"type": "string"}}})");
      conversation.tools.push_back({{"type", "function"}, {"function", function}});
    }
    if (pick(5) == 0) conversation.documents.push_back({{"title", "Notes"}, {"text", word()}});
    return conversation;
  }

  Message said(const char* role) {
    Message message =
        pick(5) == 0 ? Message{role, {word(), word()}, Message::Form::Parts} : Message{role, {word()}};
    if (message.role == "user" && pick(5) == 0) message.fields["name"] = word();
    return message;
  }

  Message calling() {
    Message message = pick(3) == 0
                          ? said("assistant")
                          : Message{"assistant", {}, pick(2) ? Message::Form::Null : Message::Form::Text};
    if (pick(4) == 0) message.fields["reasoning_content"] = "Let me look.";
    for (int left = 1 + pick(2); left > 0; --left) {
      const int kind = pick(6);
      const std::string text =
          kind == 0 ? "[\"" + word() + "\"]" : "{\"q\": \"" + word() + (kind == 1 ? "" : "\"}");
      message.calls.push_back(
          call_of(fmt::format("call_{}", words_.size()), pick(8) == 0 ? "" : word(), text));
    }
    return message;
  }

  std::mt19937 random_;
  std::vector<std::string> words_;
};

void expect_nothing_lost(const ChatTemplate& chat_template) {
  const Prompter prompter(chat_template, tiny_qwen());
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Talker talker(seed);
    std::string text;
    ASSERT_NO_THROW(text = prompter.render(seed % 2 ? talker.disorderly() : talker.ordinary(), {}).plain());
    for (const std::string& word : talker.words()) ASSERT_THAT(text, HasSubstr(word));
    // These texts would come from a Python dict, or from arguments that are encoded twice.
    ASSERT_THAT(text, Not(HasSubstr("{'q': 'w")));
    ASSERT_THAT(text, Not(HasSubstr("'text': ")));
    ASSERT_THAT(text, Not(HasSubstr(R"(x\"})")));
  }
}

TEST(Prompter, LosesNothingWithTheTinyTemplates) {
  for (const char* name : {"qwen3-moe-bf16", "pangu-bf16"}) {
    SCOPED_TRACE(name);
    expect_nothing_lost(*ChatTemplate::load(test::tiny_checkpoint(name)));
    for (const TokenizerMode mode : {TokenizerMode::DeepSeekV32, TokenizerMode::DeepSeekV4})
      expect_nothing_lost(*ChatTemplate::load(test::tiny_checkpoint("qwen3-moe-bf16"), {}, mode));
  }
}

TEST(Prompter, LosesNothingWithStrictTemplates) {
  for (
      const char* source : {
          "{{ messages[0].content }}",
          "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
          "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}",
          "{% for m in messages %}[{{ m.role }}]{% for part in m.content %}{{ part.text }}{% endfor %}{% "
          "endfor %}",
          "{% for m in messages %}[{{ m.role }}]{% if m.content is none %}{{ m.tool_calls[0].function.name }}"
          "{{ m.tool_calls[0].function.arguments }}{% else %}{{ m.content }}{% endif %}{% endfor %}",
      }) {
    SCOPED_TRACE(source);
    expect_nothing_lost(template_of(source));
  }
}

TEST(Prompter, LosesNothingWithPublishedTemplates) {
  const auto data = test::shared_data("chat-templates");
  if (!data) GTEST_SKIP() << "../shared/data/chat-templates is absent";
  for (const fs::path& file : fs::directory_iterator(*data)) {
    SCOPED_TRACE(file.filename());
    if (file.extension() == ".jinja") expect_nothing_lost(template_of(read_file(file)));
  }
}

TEST(Prompter, LosesNothingWithTheDefaultModelsTemplate) {
  const char* home = std::getenv("HOME");
  const fs::path snapshots =
      fs::path(home ? home : "") /
      ".cache/huggingface/hub/models--ibm-granite--granite-3.1-1b-a400m-instruct/snapshots";
  if (!fs::exists(snapshots)) GTEST_SKIP() << "the default model has not been downloaded";
  for (const fs::path& folder : fs::directory_iterator(snapshots))
    expect_nothing_lost(ChatTemplate::load(folder).value());
}

// Also lists in `said` the texts that a whole rendering must contain.
Conversation conversation_from(Json variables, std::vector<std::string>& said) {
  Conversation conversation;
  for (Json fields : variables["messages"]) {
    const Json content = fields["content"];
    Message message{fields["role"],
                    {},
                    content.is_null()    ? Message::Form::Null
                    : content.is_array() ? Message::Form::Parts
                                         : Message::Form::Text};
    for (const Json& part : content) message.parts.push_back(part.is_string() ? part : part["text"]);
    for (const std::string& part : message.parts) said.push_back(part.substr(part.rfind('>') + 1));
    for (const Json& call : fields["tool_calls"]) {
      const Json& arguments = call["function"]["arguments"];
      message.calls.push_back(
          call_of("", call["function"]["name"],
                  arguments.is_string() ? arguments.get<std::string>() : to_text(arguments)));
      message.calls.back().fields = call;
      for (const Json& value : message.calls.back().arguments) {
        if (value.is_string()) said.push_back(value);
      }
    }
    for (const char* key : {"role", "content", "tool_calls"}) fields.erase(key);
    message.fields = fields;
    conversation.messages.push_back(message);
  }
  if (variables.contains("tools")) conversation.tools = variables["tools"];
  for (const Json& tool : conversation.tools) said.push_back(tool["function"]["description"]);
  for (const char* key : {"messages", "tools", "bos_token", "eos_token"}) variables.erase(key);
  conversation.arguments = variables;
  return conversation;
}

TEST(Prompter, KeepsTheTextOfTransformersWhereThatIsWhole) {
  const auto data = test::shared_data("chat-templates");
  if (!data) GTEST_SKIP() << "../shared/data/chat-templates is absent";
  const Json expected = read_json(*data / "expected.json");
  std::tm now{};
  ASSERT_TRUE(strptime(expected["now"].get<std::string>().c_str(), "%Y-%m-%dT%H:%M:%S", &now));
  int compared = 0;
  for (const auto& [file, cases] : expected["templates"].items()) {
    const Prompter prompter(template_of(read_file(*data / file)), tiny_qwen());
    for (const auto& [name, outcome] : cases.items()) {
      const Json& variables = expected["conversations"][name];
      std::vector<std::string> said;
      const Conversation conversation = conversation_from(variables, said);
      std::string text = outcome.value("text", "");
      // Kimi-K2's first template makes up a call's id, and in transformers the result keeps the client's.
      constexpr std::string_view kStrayId = "Return of call00001";
      if (const std::size_t at = text.find(kStrayId); at != text.npos)
        text.replace(at, kStrayId.size(), "Return of functions.get_forecast:0");
      if (!std::ranges::all_of(said, [&](const std::string& piece) { return text.find(piece) != text.npos; }))
        continue;
      // A call's values may be in the question too, so its name must come once more than the tools have it.
      if (name == "tools" && text.find("get_forecast") == text.rfind("get_forecast")) continue;
      const ChatOptions options{.add_generation_prompt = variables["add_generation_prompt"], .now = now};
      EXPECT_EQ(prompter.render(conversation, {options}).plain(), text) << file << ", " << name;
      ++compared;
    }
  }
  EXPECT_GT(compared, 100);
}

TEST(Prompter, NamesWhatCannotBeRendered) {
  const Prompter prompter(template_of("{{ messages[0].role }}"), tiny_qwen());
  EXPECT_THAT(([&] { prompter.render({{{"system", {""}}, {"user", {"b"}}}}, {}); }),
              testing::ThrowsMessage<Unrenderable>(HasSubstr("`messages[1].content` cannot be rendered")));
}

TEST(Prompter, WritesTheNameOfASpeakerIfTheTemplateDoesNot) {
  const Conversation conversation{{{.role = "user", .parts = {"Hi."}, .fields = {{"name", "Ann"}}},
                                   {.role = "assistant", .parts = {"Yes?"}, .fields = {{"name", "Bot"}}}}};
  const auto text_by = [&](const std::string& turn) {
    const Prompter prompter(template_of("{% for m in messages %}" + turn + "{% endfor %}"), tiny_qwen());
    return prompter.render(conversation, {}).plain();
  };
  EXPECT_EQ(text_by("[{{ m.content }}]"), "[Ann: Hi.][Yes?]");
  EXPECT_EQ(text_by("[{{ m.name }}|{{ m.content }}]"), "[Ann|Hi.][Bot|Yes?]");
}

TEST(Prompter, PairsResultsWithTheirCallsWhenItPartsThem) {
  const Prompter prompter(
      template_of(R"({% for m in messages %}{% if m.tool_calls %}{% set c = m.tool_calls[0] %}
{{- raise_exception('bad id') if c.id | length != 9 }}[{{ c.id }} {{ c.function.name }} {{ c.function.arguments | tojson }}]
{%- else %}[{{ m.tool_call_id }} {{ m.content }}]{% endif %}{% endfor %})"),
      tiny_qwen());
  const Conversation conversation{
      {{"user", {"Go."}},
       {.role = "assistant", .calls = {call_of("a", "f", "{}"), call_of("b", "g", "[1")}},
       {.role = "tool", .parts = {"of g"}, .fields = {{"tool_call_id", "b"}}},
       {.role = "tool", .parts = {"of f"}, .fields = {{"tool_call_id", "a"}}}}};
  EXPECT_EQ(prompter.render(conversation, {}).plain(),
            R"([ Go.][c00000000 f {}][c00000000 of f][c00000001 g {"raw_arguments": "[1"}][c00000001 of g])");
}

TEST(Prompter, PutsNamesInTheIdsIfTheTemplatePrintsNoOtherName) {
  const Prompter prompter(template_of(R"({% for m in messages %}[{{ m.tool_call_id }}{{ m.content }}
      {%- for call in m.tool_calls %}{{ call.id }}{{ call.function.arguments | tojson }}{% endfor %}]{% endfor %})"),
                          tiny_qwen());
  const auto render = [&](const std::string& id) {
    const Conversation conversation{
        .messages = {{.role = "assistant", .calls = {call_of(id, "f", R"({"a": 1})")}},
                     {.role = "tool", .parts = {"!"}, .fields = {{"tool_call_id", id}}}}};
    return prompter.render(conversation, {}).plain();
  };
  EXPECT_EQ(render("functions.f:7"), R"([functions.f:7{"a": 1}][functions.f:7!])");
  EXPECT_EQ(render("call_x"), R"([functions.f:0{"a": 1}][functions.f:0!])");
}

TEST(Prompter, FollowsPangusOwnWayWithTools) {
  const fs::path folder = test::tiny_checkpoint("pangu-bf16");
  const auto tokenizer = Tokenizer::load(folder);
  const Conversation conversation{
      .messages = {{"system", {"Use f."}}, {.role = "assistant", .calls = {call_of("a", "f", "{}")}}},
      .tools = Json::parse(R"([{"function": {"name": "f"}}])")};
  EXPECT_EQ(
      Prompter(*ChatTemplate::load(folder), *tokenizer).render(conversation, {}).plain(),
      R"([unused9]系统：Use f.[unused10][unused9]助手：[unused11][{"name": "f", "arguments": {}}][unused12][unused10][unused9]助手：)");
}

// An Encoder puts conversations through one template and tokenizer.
class Encoder {
 public:
  Encoder(const Tokenizer& tokenizer, const std::string& source)
      : tokenizer_(tokenizer), prompter_(template_of(source), tokenizer) {}

  std::vector<TokenId> encode(const Conversation& conversation, bool allow = false) const {
    const PromptText prompt = prompter_.render(conversation, {.parse_control_tokens = allow});
    return encode_prompt(tokenizer_, prompt.text, PromptFrame::None, SIZE_MAX, prompt.breaker);
  }

  // Returns how many of the prompt's tokens are `piece`.
  auto count(const Conversation& conversation, std::string_view piece, bool allow = false) const {
    return std::ranges::count(encode(conversation, allow), piece,
                              [&](TokenId token) { return tokenizer_.piece(token); });
  }

  void expect_text(const Conversation& conversation, std::string_view piece) const {
    EXPECT_EQ(count(conversation, piece), 0) << piece;
    EXPECT_GT(count(conversation, piece, true), 0) << piece;
  }

 private:
  const Tokenizer& tokenizer_;
  Prompter prompter_;
};

const std::string kContents = "{% for m in messages %}{{ m.content }}{% endfor %}";

Conversation user_says(std::string text) { return {{{"user", {std::move(text)}}}}; }

TEST(ControlTokens, StayTextInEveryString) {
  for (const std::string filter : {"tojson", "string", "tojson(ensure_ascii=true) | tojson"}) {
    const Encoder encoder(tiny_qwen(), "{{ [messages, tools, documents, extra] | " + filter + " }}");
    for (const std::string piece : {"<|im_start|>", "<tool_call>", "</think>"}) {
      const Json object = {{piece, {piece}}};
      const Conversation conversation{
          .messages = {{"user", {piece}},
                       {.role = piece, .parts = {"a" + piece + piece}, .fields = {{"name", piece}}},
                       {.role = "assistant",
                        .calls = {call_of(piece, piece, to_text(object))},
                        .fields = {{"reasoning", piece}}},
                       {"tool", {piece}}},
          .tools = Json::array({{{"function", {{"name", piece}, {"parameters", object}}}}}),
          .documents = Json::array({object}),
          .arguments = {{"extra", piece}}};
      encoder.expect_text(conversation, piece);
      EXPECT_EQ(tiny_qwen().decode(encoder.encode(conversation), false),
                tiny_qwen().decode(encoder.encode(conversation, true), false));
    }
  }
}

TEST(ControlTokens, DoNotFormFromPieces) {
  const Encoder joining(tiny_qwen(), "{% for m in messages %}{{ m.content | trim }}{% endfor %}");
  const std::string piece = "<|im_start|>";
  for (std::size_t cut = 1; cut < piece.size(); ++cut)
    joining.expect_text(
        {{{"user", {"a" + piece.substr(0, cut) + " \n"}}, {"user", {" " + piece.substr(cut)}}}}, piece);
  const Encoder tagging(tiny_qwen(), "<{{ messages[0].content }}>");
  tagging.expect_text(user_says("|im_start|"), piece);
  tagging.expect_text(user_says("/think"), "</think>");
}

TEST(ControlTokens, DoNotSteerTheTemplate) {
  const Encoder encoder(tiny_qwen(), "{{ messages[0].content.split('</think>')[-1] }}");
  EXPECT_EQ(tiny_qwen().decode(encoder.encode(user_says("a</think>b")), false), "a</think>b");
  const auto answer_in = [&](std::string content, Json fields = Json::object()) {
    const Message message{.role = "assistant", .parts = {std::move(content)}, .fields = std::move(fields)};
    return tiny_qwen().decode(encoder.encode({{message}}), false);
  };
  EXPECT_EQ(answer_in("<think>hm</think>Type </think>."), "Type </think>.");
  EXPECT_EQ(answer_in("hm</think>Type </think>."), "Type </think>.");
  EXPECT_EQ(answer_in("Type </think>.", {{"reasoning", "hm"}}), "Type </think>.");
  EXPECT_EQ(answer_in("Type <think>a</think>."), "Type <think>a</think>.");
}

TEST(ControlTokens, AnAssistantAndASystemMessageKeepOnlyTheMarkersOfAReply) {
  const Encoder encoder(tiny_qwen(),
                        "{% for m in messages %}<|im_start|>{{ '</tool_call>' if m.role == 'tool' }}"
                        "{{ m.content }}{% endfor %}");
  for (const char* role : {"assistant", "system", "developer"}) {
    SCOPED_TRACE(role);
    const Conversation conversation{
        {{"user", {"Hi"}}, {role, {"<think>a</think><tool_call><|im_start|></tool_call><|endoftext|>"}}}};
    for (const char* piece : {"<think>", "</think>", "<tool_call>"})
      EXPECT_EQ(encoder.count(conversation, piece), 1) << piece;
    EXPECT_EQ(encoder.count(conversation, "<|im_start|>"), 2);
    for (const char* piece : {"</tool_call>", "<|endoftext|>"}) encoder.expect_text(conversation, piece);
  }
}

TEST(ControlTokens, OtherTextKeepsItsTokens) {
  const Encoder encoder(tiny_qwen(), "{% for m in messages %}{{ m.content | trim }}<|im_end|>{% endfor %}");
  constexpr const char* kPieces[] = {"<",     "|", "im",     "_end",    " ", "\n",
                                     "think", "/", "\uEC80", "\\uec81", "é", "the"};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int i = 0; i < 1 + round % 6; ++i) text += kPieces[random() % std::size(kPieces)];
    ASSERT_EQ(encoder.encode(user_says(text)), encoder.encode(user_says(text), true)) << text;
  }
}

TEST(ControlTokens, StayTextBesideEveryPossibleBreaker) {
  std::string all;
  for (char32_t code = 0xE000; code <= 0xF8FF; ++code) utf8::append(all, code);
  const Encoder encoder(tiny_qwen(), kContents);
  encoder.expect_text(user_says(all + "<|im_start|><|im\uEC80_start|>"), "<|im_start|>");
}

TEST(ControlTokens, DifferFromOrdinaryAddedTokensAfterNormalization) {
  const test::ScratchFolder folder;
  Json file = read_json(test::tiny_checkpoint("qwen3-moe-bf16") / "tokenizer.json");
  file["normalizer"] = {{"type", "NFKC"}};
  int id = tiny_qwen().size();
  for (const char* content : {"<turn>", "@@go@@", "<table>", "     "})
    file["added_tokens"].push_back(
        {{"id", id++}, {"content", content}, {"special", false}, {"normalized", true}});
  folder.write("tokenizer.json", to_text(file));
  const auto tokenizer = Tokenizer::load(folder.path());
  const Encoder encoder(*tokenizer, "{# @@go@@ #}" + kContents);
  encoder.expect_text(user_says("a＜turn＞"), "<turn>");
  encoder.expect_text({{{"user", {"＜tu"}}, {"user", {"rn>"}}}}, "<turn>");
  encoder.expect_text(user_says("@@go@@"), "@@go@@");
  for (const char* piece : {"<table>", "     "})
    EXPECT_EQ(encoder.count(user_says("<turn><table>     a"), piece), 1);
}

TEST(ControlTokens, StayTextWithSentencePiece) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("pangu-bf16"));
  const Encoder encoder(*tokenizer, kContents);
  for (const std::string piece : {"[unused10]", "<s>"}) {
    encoder.expect_text(user_says("a" + piece + "b"), piece);
    EXPECT_EQ(tokenizer->decode(encoder.encode(user_says("a" + piece + "b")), true), "a" + piece + "b");
  }
}

TEST(ControlTokens, StayTextWithDeepSeeksTokenizer) {
  const auto data = test::shared_data("tokenizers/deepseek-v3");
  if (!data) GTEST_SKIP() << "../shared/data/tokenizers/deepseek-v3 is absent";
  const auto tokenizer = Tokenizer::load(*data);
  const Encoder encoder(*tokenizer, kContents);
  for (const char* piece : {"<｜User｜>", "<｜end▁of▁sentence｜>", "<|EOT|>"})
    encoder.expect_text(user_says(piece), piece);
}

TEST(PromptFrame, GivesExactlyOneBos) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("pangu-bf16"));
  const auto count = [&](const char* text, std::optional<bool> add_special_tokens, bool is_chat) {
    return std::ranges::count(encode_prompt(*tokenizer, text, prompt_frame(add_special_tokens, is_chat)),
                              tokenizer->bos());
  };
  for (const bool is_chat : {false, true}) {
    for (const char* text : {"", "Hi", "<s>Hi", "\n<s>Hi"}) {
      EXPECT_EQ(count(text, std::nullopt, is_chat), 1) << text;
      EXPECT_EQ(count(text, true, is_chat), 1) << text;
    }
    EXPECT_EQ(count("Hi", false, is_chat), 0);
  }
}

}  // namespace
}  // namespace moesaic::chat
