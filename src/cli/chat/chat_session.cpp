#include "cli/chat/chat_session.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <filesystem>
#include <utility>

#include "core/text.h"
#include "core/utf8.h"
#include "generate/defaults.h"

namespace moesaic {
namespace {

constexpr std::string_view kChatHelp = R"(/clear     Forget the conversation
/exit      Leave, as Ctrl-D does
/help      Show this list

Enter      Send the message; pasted lines are one message
Alt-Enter  Start a new line, as does a \ before Enter
Up, Down   Recall earlier messages; Ctrl-R searches them
Ctrl-C     Stop a reply, or discard what is typed)";

// A command is one line whose first word is a slash and a name. A path has more in it, as /etc/hosts does, or
// else exists, as /tmp does.
bool looks_like_command(std::string_view message) {
  if (!message.starts_with('/') || message.find('\n') != std::string_view::npos) return false;
  const std::string_view word = message.substr(0, message.find_first_of(kSpaces));
  const auto is_name = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '-' || byte == '?';
  };
  std::error_code ignored;
  return message == "/" ||
         (std::ranges::all_of(word.substr(1), is_name) && !std::filesystem::exists(word, ignored));
}

// Writes a reply as it comes, with its reasoning between the tags that most models write.
class ReplyPrinter {
 public:
  // `introduction` is noted before the reply's first text.
  ReplyPrinter(const Terminal& terminal, std::string introduction)
      : terminal_(terminal), introduction_(std::move(introduction)) {}

  bool has_begun() const { return first_text_.has_value(); }
  // This is the reply without its reasoning.
  const std::string& answer() const { return answer_; }

  void show(BlockKind kind, std::string_view text) {
    begin();
    set_reasoning(kind == BlockKind::Reasoning);
    terminal_.write(text);
    if (!is_reasoning_) answer_ += text;
  }

  void end() {
    begin();
    set_reasoning(false);
    terminal_.write("\n");
  }

  std::string stats(std::optional<std::size_t> tokens) const {
    const std::chrono::duration<double, std::milli> wait = first_text_.value_or(start_) - start_;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    std::string latency = fmt::format("TTFT: {:.2f} ms", wait.count());
    if (!tokens) return latency;
    return fmt::format("{}\nTPS:  {:.2f} tokens/s ({} tokens in {:.2f}s)", latency,
                       static_cast<double>(*tokens) / seconds, *tokens, seconds);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void begin() {
    if (has_begun()) return;
    first_text_ = Clock::now();
    if (!introduction_.empty()) terminal_.note(introduction_);
  }

  void set_reasoning(bool is_reasoning) {
    if (std::exchange(is_reasoning_, is_reasoning) != is_reasoning)
      terminal_.write(is_reasoning ? "<think>\n" : "\n</think>\n\n");
  }

  const Terminal& terminal_;
  const std::string introduction_;
  const Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> first_text_;
  bool is_reasoning_ = false;
  std::string answer_;
};

std::string forgetting_note(std::size_t exchanges) {
  if (exchanges == 0) return "";
  return fmt::format("[The context is full: forgot the oldest {}.]",
                     exchanges == 1 ? "exchange" : fmt::format("{} exchanges", exchanges));
}

}  // namespace

ChatSession::ChatSession(ChatModel& model, Terminal& terminal, const ChatSessionOptions& options)
    : model_(model),
      terminal_(terminal),
      shows_stats_(options.shows_stats),
      first_exchange_(options.system ? 1 : 0) {
  if (options.system) turns_.push_back({"system", *options.system});
}

void ChatSession::converse() {
  const bool interactive = terminal_.interactive();
  if (interactive) terminal_.note("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists commands and keys.");
  while (std::optional<std::string> message = terminal_.read_message()) {
    const std::string_view command = interactive ? trim_end(*message) : *message;
    if (command == "/exit") break;
    if (command == "/clear") {
      turns_.resize(first_exchange_);
      if (interactive) terminal_.note("[Forgot the conversation.]");
    } else if (interactive && (command == "/help" || command == "/?")) {
      terminal_.note(kChatHelp);
    } else if (interactive && looks_like_command(command)) {
      terminal_.note(fmt::format(
          "['{}' is not a command; see /help. To send it as a message, put a space before it.]", command));
    } else if (utf8::leading_space(*message) < message->size()) {
      try {
        answer(std::move(*message));
      } catch (const Error& fault) {
        if (!interactive) throw;
        const std::string_view reason = fault.what();
        terminal_.note(fmt::format("[Not answered: {}{}]", reason, reason.ends_with('.') ? "" : "."));
      }
    }
  }
}

void ChatSession::answer(std::string message) {
  std::vector<ChatTurn> turns = turns_;
  turns.push_back({"user", std::move(message)});
  const std::optional<int> room = make_room(turns);
  for (;;) {
    try {
      std::string reply = write_reply(turns, room);
      turns.push_back({"assistant", std::move(reply)});
      turns_ = std::move(turns);
      return;
    } catch (const ContextFull&) {
      if (!forget_oldest(turns)) throw;
    }
  }
}

// Drops the oldest exchanges as far as needed, and returns how many tokens that leaves for the reply.
std::optional<int> ChatSession::make_room(std::vector<ChatTurn>& turns) const {
  for (;;) {
    const std::optional<ChatModel::PromptSize> size = model_.measure(turns, goes_on_);
    if (!size) return std::nullopt;
    const std::ptrdiff_t room = size->context - size->tokens;
    const int wanted_room = model_.reply_limit(wanted_reply_room(size->context));
    if (room < wanted_room && forget_oldest(turns)) continue;
    if (room > 0) return static_cast<int>(room);
    fail("the message makes a prompt of {} tokens, and the context holds {} (--max-model-len)", size->tokens,
         size->context);
  }
}

// Returns false if only the new message is left.
bool ChatSession::forget_oldest(std::vector<ChatTurn>& turns) const {
  if (std::ssize(turns) <= first_exchange_ + 1) return false;
  turns.erase(turns.begin() + first_exchange_, turns.begin() + first_exchange_ + 2);
  return true;
}

// Returns the answer, without its reasoning.
std::string ChatSession::write_reply(const std::vector<ChatTurn>& turns, std::optional<int> room) const {
  using Reason = ChatModel::Ending::Reason;
  ReplyPrinter printer(terminal_, forgetting_note((turns_.size() + 1 - turns.size()) / 2));
  ChatModel::Ending ending;
  try {
    ending = model_.reply(turns, room, std::bind_front(&ReplyPrinter::show, &printer), goes_on_);
  } catch (const Error&) {
    if (printer.has_begun()) printer.end();
    throw;
  }
  printer.end();
  if (ending.reason == Reason::Stopped) terminal_.note("[Stopped.]");
  if (ending.reason == Reason::CutOff)
    terminal_.note(ending.tokens ? fmt::format("[Cut off at {} tokens.]", *ending.tokens) : "[Cut off.]");
  if (shows_stats_) terminal_.note(printer.stats(ending.tokens));
  return printer.answer();
}

}  // namespace moesaic
