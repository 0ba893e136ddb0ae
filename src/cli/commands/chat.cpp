#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cli/chat/chat_session.h"
#include "cli/chat/local_chat_model.h"
#include "cli/chat/remote_chat_model.h"
#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/log.h"
#include "core/utf8.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/model_source.h"

namespace moesaic {
namespace {

constexpr const char* kDefaultChatUrl = "http://localhost:8000/v1";

double parse_in_range(FlagText text, const NumberRange& range) {
  return parse_number(text, range.min + (range.excludes_min ? std::numeric_limits<float>::min() : 0),
                      range.max);
}

std::string parse_message(FlagText text) {
  if (!utf8::is_valid(text)) fail("the text is not UTF-8");
  return text;
}

// Throws if no flag has this spelling, so that a rename elsewhere cannot go unnoticed.
const Flag* flag_spelled(const std::vector<FlagGroup>& groups, const std::string& spelling) {
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      if (std::ranges::count(split(flag.names, ','), spelling) > 0) return &flag;
    }
  }
  throw std::logic_error("chat expects a flag " + spelling);
}

class ChatCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  bool is_remote() const { return url_ || !source_.has_name(); }
  FlagGroup server_flags();
  FlagGroup chat_flags();
  void check_server_flags();
  Flag local_only(Flag flag, std::string hint = {}) const;
  std::unique_ptr<RemoteChatModel> connect() const;
  void talk_to(ChatModel& model, Terminal& terminal) const;

  ModelSource source_;
  EngineOptions engine_options_ = options_with_speculation();
  GeneratorOptions generator_options_{.bounds_queue = false, .log_outcomes = false};
  std::optional<std::string> url_;
  RemoteOptions remote_options_;
  GenerateParams params_;
  ChatSessionOptions chat_options_;
  std::optional<std::string> only_message_;
};

// Flags are applied in this order, so --url and MODEL are known when local_only() needs them.
std::vector<FlagGroup> ChatCommand::flags() {
  std::vector<FlagGroup> groups = source_.flags();
  groups.push_back(engine_flags(engine_options_));
  const Flag* const model = flag_spelled(groups, "--model");
  const Flag* const seed = flag_spelled(groups, "--seed");
  const Flag* const quick_in_vllm = flag_spelled(groups, "-q");
  for (FlagGroup& group : groups) {
    for (Flag& flag : group.flags) {
      if (&flag == model || &flag == seed) continue;
      flag = local_only(flag, &flag == quick_in_vllm ? " (for a single message, use --quick)" : "");
    }
  }
  groups.insert(groups.end() - 1, chat_flags());
  groups.insert(groups.begin(), server_flags());
  return groups;
}

FlagGroup ChatCommand::server_flags() {
  return {
      "Chat with a running server",
      {
          {"--url", "URL",
           fmt::format("The server, with or without /v1 (default without MODEL: {})", kDefaultChatUrl),
           [this](FlagText text) {
             if (text.empty()) fail("the URL is empty");
             url_ = text;
           }},
          {"--model-name", "NAME", "The model's name there (default: MODEL, or else the server's first)",
           [this](FlagText text) { remote_options_.name = text; }},
          {"--api-key", "KEY", "The server's key (default: VLLM_API_KEY, or else OPENAI_API_KEY)",
           [this](FlagText text) { remote_options_.api_key = text; }},
          {"--timeout", "SECONDS",
           fmt::format("Longest silence of the server (default: {})", remote_options_.timeout.count()),
           [this](FlagText text) { remote_options_.timeout = std::chrono::seconds(parse_integer(text, 1)); }},
      },
      [this] { check_server_flags(); }};
}

FlagGroup ChatCommand::chat_flags() {
  using namespace param_ranges;
  return {"Chat (the defaults come from the checkpoint's generation_config.json)",
          {
              {"--system-prompt,--system", "TEXT", "A system message",
               [this](FlagText text) { chat_options_.system = parse_message(text); }},
              {"--quick", "MESSAGE", "Answer this one message, and leave",
               [this](FlagText text) { only_message_ = parse_message(text); }},
              {"--stats", "", "After each reply, print the time to its first token and its tokens per second",
               [this](FlagText) { chat_options_.shows_stats = true; }},
              {"--temperature", "X", "0 takes the most likely token",
               [this](FlagText text) { params_.temperature = parse_in_range(text, kTemperature); }},
              {"--top-p", "X", "Keep the likeliest tokens up to this total probability",
               [this](FlagText text) { params_.top_p = parse_in_range(text, kTopP); }},
              {"--top-k", "N", "Keep this many of the likeliest tokens; 0 keeps all",
               [this](FlagText text) { params_.top_k = parse_integer(text, kTopK.min); }},
              {"--min-p", "X", "Drop tokens below this share of the top probability",
               [this](FlagText text) { params_.min_p = parse_in_range(text, kMinP); }},
              {"--max-tokens", "N", "Maximum number of tokens in a reply",
               [this](FlagText text) { params_.max_tokens = parse_integer(text, max_tokens(false).min); }},
              local_only(toggle("--parse-control-tokens",
                                "Let control tokens that messages spell become those tokens",
                                generator_options_.parse_control_tokens)),
          }};
}

void ChatCommand::check_server_flags() {
  if (!source_.has_name()) return;
  if (source_.name().find("://") != std::string::npos)
    fail("MODEL is not an address; for a server use --url");
  if (url_ && remote_options_.name) fail("with --url, give MODEL or --model-name, not both");
  if (!url_ && remote_options_ != RemoteOptions{})
    fail("--model-name, --api-key and --timeout are for a server: add --url, or leave out MODEL");
  if (url_) remote_options_.name = source_.name();
}

// Makes a flag about loading or running the model refuse a chat with a server.
Flag ChatCommand::local_only(Flag flag, std::string hint) const {
  flag.apply = [this, hint = std::move(hint), apply = std::move(flag.apply)](FlagText text) {
    if (is_remote()) fail("it does not apply to a running server, and needs MODEL without --url{}", hint);
    apply(text);
  };
  return flag;
}

void ChatCommand::run() {
  check_output();
  // The terminal is set up first, since people paste while a model loads.
  Terminal terminal(!only_message_ && isatty(STDIN_FILENO) == 1);
  if (is_remote()) return talk_to(*connect(), terminal);
  TextModel model =
      source_.load(source_.folder(source_.launch(engine_options_, TextUse::Chat)), engine_options_);
  if (!model.prompter()) fail("{} {}", source_.name(), missing_template_advice(model.tokenizer_mode()));
  LocalChatModel local(model, generator_options_, params_);
  talk_to(local, terminal);
}

std::unique_ptr<RemoteChatModel> ChatCommand::connect() const {
  GenerateParams params = params_;
  params.seed = engine_options_.seed;
  try {
    auto model = std::make_unique<RemoteChatModel>(url_.value_or(kDefaultChatUrl), remote_options_, params);
    log::info("Using the server's model {:?}", model->name());
    return model;
  } catch (const Error& fault) {
    if (url_) throw;
    fail("{}; give MODEL to load a model, or --url for another server", fault.what());
  }
}

void ChatCommand::talk_to(ChatModel& model, Terminal& terminal) const {
  ChatSession session(model, terminal, chat_options_);
  only_message_ ? session.answer(*only_message_) : session.converse();
}

}  // namespace

std::unique_ptr<Command> make_chat_command() { return std::make_unique<ChatCommand>(); }

}  // namespace moesaic
