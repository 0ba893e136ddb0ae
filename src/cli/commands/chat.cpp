#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cli/command.h"
#include "cli/standard_streams.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/utf8.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/model_source.h"
#include "generate/generator.h"
#include "generate/run_batch.h"
#include "text/chat/conversation.h"

namespace moesaic {
namespace {

// Old turns are forgotten until the reply has a quarter of the context, or all that it may use.
constexpr int kReplyRoomDivisor = 4;

// A failed engine ends the program, so this is no Error, which in a terminal only costs the user one message.
class ReplyFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

Chat chat_of(const std::vector<chat::Message>& turns) {
  Chat chat;
  chat.conversation.messages = turns;
  return chat;
}

class ChatSession {
 public:
  ChatSession(Generator& generator, const GenerateParams& params, const std::optional<std::string>& system,
              const Terminal& terminal)
      : generator_(generator), params_(params), terminal_(terminal), first_exchange_(system ? 1 : 0) {
    if (system) turns_.push_back({"system", {*system}});
  }

  void clear() { turns_.erase(turns_.begin() + first_exchange_, turns_.end()); }

  // Leaves the history as it was if it throws.
  void answer(std::string message) {
    std::vector<chat::Message> turns = turns_;
    turns.push_back({"user", {std::move(message)}});
    make_room(turns);
    std::string reply = generate(turns);
    turns.push_back({"assistant", {std::move(reply)}});
    turns_ = std::move(turns);
  }

 private:
  // Drops the oldest exchanges from `turns` as far as needed.
  void make_room(std::vector<chat::Message>& turns) const {
    const TextModel& model = generator_.inputs().model();
    const int context = model.info().max_model_len;
    const int wanted_room =
        model.defaults().reply_tokens(params_.max_tokens, std::max(context / kReplyRoomDivisor, 1));
    const auto count_tokens = [&] { return std::ssize(generator_.inputs().tokenize(chat_of(turns))); };
    int forgotten = 0;
    std::ptrdiff_t tokens = count_tokens();
    for (; context - tokens < wanted_room && std::ssize(turns) > first_exchange_ + 1; ++forgotten) {
      turns.erase(turns.begin() + first_exchange_, turns.begin() + first_exchange_ + 2);
      tokens = count_tokens();
    }
    if (tokens >= context)
      fail("the message makes a prompt of {} tokens, and the context holds {} (--max-model-len)", tokens,
           context);
    if (forgotten > 0) {
      terminal_.note(fmt::format("[The context is full: forgot the oldest {}.]",
                                 forgotten == 1 ? "exchange" : fmt::format("{} exchanges", forgotten)));
    }
  }

  // Shows the reasoning between the tags that other models write, and adds the answer alone to `reply`.
  void show_blocks(const std::vector<ReplyEvent>& events, std::string& reply) const {
    for (const ReplyEvent& event : events) {
      if (const auto* delta = std::get_if<BlockDelta>(&event)) {
        terminal_.write(delta->text);
        if (delta->kind == BlockKind::Text) reply += delta->text;
      } else if (const auto* start = std::get_if<BlockStart>(&event)) {
        if (start->kind == BlockKind::Reasoning) terminal_.write("<think>\n");
      } else if (const auto* end = std::get_if<BlockEnd>(&event)) {
        if (end->kind == BlockKind::Reasoning) terminal_.write("\n</think>\n\n");
      }
    }
  }

  std::string generate(const std::vector<chat::Message>& turns) const {
    const auto request = generator_.inputs().prepare(
        {.input = chat_of(turns), .params = params_, .reply_cost = {.is_streamed = true}});
    std::string reply;
    std::string note = "[Stopped.]";
    const auto goes_on = [&] { return !terminal_.interrupted(); };
    // Harmony's markup is neither for reading nor for the next prompt.
    const bool shows_blocks = generator_.inputs().reply_format().is_harmony();
    const auto show = [&](const ChoiceOutput& output) {
      if (shows_blocks) {
        show_blocks(output.events, reply);
      } else {
        terminal_.write(output.raw_text);
        reply += output.raw_text;
      }
      if (const Finish* const finish = output.finish()) {
        const bool is_cut = finish->reason == FinishReason::Length;
        note = is_cut ? fmt::format("[Cut off at {} tokens.]", output.usage.generated_tokens) : "";
      }
      return goes_on();
    };
    try {
      run_request(generator_, request, show, goes_on);
    } catch (const RequestError& fault) {
      throw ReplyFailed(fmt::format("the engine failed: {}", fault.what()));
    }
    terminal_.write("\n");
    if (!note.empty()) terminal_.note(note);
    return reply;
  }

  Generator& generator_;
  const GenerateParams& params_;
  const Terminal& terminal_;
  const int first_exchange_;  // The exchanges start at this index in `turns_`, after the system message.
  std::vector<chat::Message> turns_;
};

double parse_in_range(FlagText text, const NumberRange& range) {
  return parse_number(text, range.min + (range.excludes_min ? std::numeric_limits<float>::min() : 0),
                      range.max);
}

class ChatCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ModelSource source_;
  EngineOptions engine_options_ = options_with_speculation();
  GeneratorOptions generator_options_{.bounds_queue = false, .log_outcomes = false};
  GenerateParams params_{.clips_max_tokens = true};
  std::optional<std::string> system_;
};

std::vector<FlagGroup> ChatCommand::flags() {
  using namespace param_ranges;
  FlagGroup chat{
      "Chat (the defaults come from the checkpoint's generation_config.json)",
      {
          {"--system", "TEXT", "A system message",
           [this](FlagText text) {
             if (!utf8::is_valid(text)) fail("the text is not UTF-8");
             system_ = text;
           }},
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
          toggle("--parse-control-tokens", "Let control tokens that messages spell become those tokens",
                 generator_options_.parse_control_tokens),
      }};
  std::vector<FlagGroup> groups = source_.flags();
  groups.insert(groups.end(), {std::move(chat), engine_flags(engine_options_)});
  return groups;
}

void ChatCommand::run() {
  check_output();
  TextModel model = source_.load(source_.folder(engine_options_), engine_options_);
  if (!model.prompter()) fail("{} has no chat template; give one with --chat-template", source_.name());

  Generator generator(model, generator_options_);
  Terminal terminal;
  ChatSession session(generator, params_, system_, terminal);
  if (terminal.interactive()) {
    terminal.note("Ctrl-C stops a reply, Ctrl-D leaves, /clear starts afresh, and \\ continues a line.");
  }
  while (std::optional<std::string> message = terminal.read_message()) {
    if (*message == "/exit") break;
    if (*message == "/clear") {
      session.clear();
    } else if (utf8::leading_space(*message) < message->size()) {
      try {
        session.answer(std::move(*message));
      } catch (const Error& fault) {
        if (!terminal.interactive() || !model.engine().healthy()) throw;
        terminal.note(fmt::format("[Not answered: {}.]", fault.what()));
      }
    }
  }
}

}  // namespace

std::unique_ptr<Command> make_chat_command() { return std::make_unique<ChatCommand>(); }

}  // namespace moesaic
