#include "cli/commands/chat.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <limits>
#include <mutex>

#include "cli/standard_streams.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "generate/generation_request.h"
#include "text/chat/conversation.h"

namespace moesaic {
namespace {

// A signal handler cannot wake a condition variable, so Ctrl-C is looked for this often.
constexpr std::chrono::milliseconds kInterruptPoll{50};
// Old turns are forgotten until the reply has this share of the context, or all that it may use.
constexpr int kReplyShare = 4;

// Carries a request's updates from the engine's thread to this one.
class UpdateQueue {
 public:
  void push(RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    updates_.push_back(std::move(update));
    arrived_.notify_one();
  }

  std::optional<RequestUpdate> pop(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, timeout, [this] { return !updates_.empty(); })) return std::nullopt;
    RequestUpdate update = std::move(updates_.front());
    updates_.pop_front();
    return update;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<RequestUpdate> updates_;
};

// This is not an Error, which in a terminal would only cost the user one message.
class ReplyFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Conversation {
 public:
  Conversation(TextModel& model, const ChatSettings& settings, const Terminal& terminal)
      : model_(model),
        settings_(settings),
        terminal_(terminal),
        context_(model.info().max_model_len),
        max_tokens_(std::min(settings.max_tokens.value_or(model.info().default_max_tokens.value_or(context_)),
                             model.info().max_new_tokens.value_or(context_))) {
    clear();
  }

  void clear() {
    turns_.clear();
    if (settings_.system) turns_.push_back({"system", {*settings_.system}});
  }

  // Leaves the history as it was if it throws.
  void answer(std::string message) {
    std::vector<chat::Message> turns = turns_;
    turns.push_back({"user", {std::move(message)}});
    std::string reply = generate(fit(turns));
    turns.push_back({"assistant", {std::move(reply)}});
    turns_ = std::move(turns);
  }

 private:
  // Drops the oldest exchanges from `turns` as far as needed, and returns the prompt for the rest.
  std::vector<TokenId> fit(std::vector<chat::Message>& turns) const {
    const int first_exchange = settings_.system ? 1 : 0;
    const int wanted_room = std::clamp(context_ / kReplyShare, 1, max_tokens_);
    for (int forgotten = 0;; ++forgotten) {
      const auto [text, breaker] =
          model_.prompter()->render({turns}, {.parse_control_tokens = settings_.parse_control_tokens});
      std::vector<TokenId> prompt =
          encode_prompt(model_.tokenizer(), text, PromptFrame::Opening, SIZE_MAX, breaker);
      if (context_ - std::ssize(prompt) < wanted_room && std::ssize(turns) > first_exchange + 1) {
        turns.erase(turns.begin() + first_exchange, turns.begin() + first_exchange + 2);
        continue;
      }
      if (std::ssize(prompt) >= context_) {
        fail("the message makes a prompt of {} tokens, and the context holds {} (--max-model-len)",
             prompt.size(), context_);
      }
      if (forgotten > 0) {
        terminal_.note(fmt::format("[The context is full: forgot the oldest {}.]",
                                   forgotten == 1 ? "exchange" : fmt::format("{} exchanges", forgotten)));
      }
      return prompt;
    }
  }

  Request request_for(const std::vector<TokenId>& prompt) const {
    const ModelInfo& info = model_.info();
    const SamplingParams& defaults = info.default_sampling;
    return {
        .prompt = prompt,
        .sampling = {.temperature = usable_temperature(settings_.temperature.value_or(defaults.temperature)),
                     .min_p = settings_.min_p.value_or(defaults.min_p),
                     .top_k = settings_.top_k.value_or(defaults.top_k),
                     .top_p = settings_.top_p.value_or(defaults.top_p)},
        .max_tokens = std::min(max_tokens_, context_ - static_cast<int>(prompt.size())),
        .stop_tokens = model_.end_tokens(),
        .penalties = {info.default_repetition_penalty, info.default_presence_penalty,
                      info.default_frequency_penalty}};
  }

  std::string generate(const std::vector<TokenId>& prompt) const {
    const auto queue = std::make_shared<UpdateQueue>();
    const RequestId id = model_.engine().submit(
        request_for(prompt), [queue](RequestUpdate update) { queue->push(std::move(update)); });

    ChoiceDecoder decoder(model_.tokenizer(), prompt,
                          {.skip_special_tokens = model_.info().default_skip_special_tokens,
                           .kept_tokens = model_.marker_tokens()});
    ChoiceOutput reply;
    try {
      while (!reply.finish && !terminal_.interrupted()) {
        std::optional<RequestUpdate> update = queue->pop(kInterruptPoll);
        if (!update) continue;
        if (update->finish && is_failure(*update->finish))
          throw ReplyFailed("the engine failed: " + update->error);
        ChoiceOutput output = decoder.decode(std::move(*update));
        terminal_.write(output.text);
        reply.append(std::move(output));
      }
    } catch (...) {
      model_.engine().cancel(id);
      throw;
    }
    model_.engine().cancel(id);

    terminal_.write("\n");
    if (!reply.finish) terminal_.note("[Stopped.]");
    if (reply.finish == FinishReason::Length) {
      terminal_.note(fmt::format("[Cut off at {} tokens.]", reply.tokens.size()));
    }
    return std::move(reply.text);
  }

  TextModel& model_;
  const ChatSettings& settings_;
  const Terminal& terminal_;
  const int context_;
  const int max_tokens_;
  std::vector<chat::Message> turns_;
};

}  // namespace

std::vector<FlagGroup> ChatCommand::flags() {
  using Text = const std::string&;
  FlagGroup chat{
      "Chat (the defaults come from the checkpoint's generation_config.json)",
      {
          {"--system", "TEXT", "A system message",
           [this](Text text) {
             if (!utf8::is_valid(text)) fail("the text is not UTF-8");
             settings_.system = text;
           }},
          {"--temperature", "X", "0 takes the most likely token",
           [this](Text text) {
             settings_.temperature = parse_number(text, 0, std::numeric_limits<float>::max());
           }},
          {"--top-p", "X", "Keep the likeliest tokens up to this total probability",
           [this](Text text) { settings_.top_p = parse_number(text, std::numeric_limits<float>::min(), 1); }},
          {"--top-k", "N", "Keep this many of the likeliest tokens; 0 keeps all",
           [this](Text text) { settings_.top_k = std::max(parse_integer(text, -1), 0); }},
          {"--min-p", "X", "Drop tokens below this share of the top probability",
           [this](Text text) { settings_.min_p = parse_number(text, 0, 1); }},
          {"--max-tokens", "N", "Most tokens in a reply",
           [this](Text text) { settings_.max_tokens = parse_integer(text, 1); }},
          toggle("--parse-control-tokens", "Let control tokens that messages spell become those tokens",
                 settings_.parse_control_tokens),
      }};
  std::vector<FlagGroup> groups = source_.flags();
  groups.insert(groups.end(), {std::move(chat), engine_flags(engine_options_)});
  return groups;
}

void ChatCommand::run() {
  check_output();
  TextModel model = source_.load(source_.folder(), engine_options_);
  if (!model.prompter()) fail("{} has no chat template; give one with --chat-template", source_.name());

  Terminal terminal;
  Conversation conversation(model, settings_, terminal);
  if (terminal.interactive()) {
    terminal.note("Ctrl-C stops a reply, Ctrl-D leaves, /clear starts afresh, and \\ continues a line.");
  }
  while (std::optional<std::string> message = terminal.read_message()) {
    if (*message == "/exit") break;
    if (*message == "/clear") {
      conversation.clear();
    } else if (utf8::leading_space(*message) < message->size()) {
      try {
        conversation.answer(std::move(*message));
      } catch (const Error& fault) {
        if (!terminal.interactive() || !model.engine().healthy()) throw;
        terminal.note(fmt::format("[Not answered: {}.]", fault.what()));
      }
    }
  }
}

}  // namespace moesaic
