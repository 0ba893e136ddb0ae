#include "text/parsers/harmony_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"

namespace moesaic {
namespace {

using namespace scanning;
using MessageKind = HarmonyHeader::Kind;

// If this much text follows the start of a message without <|message|>, the model has left that marker out.
constexpr std::size_t kMaxHarmonyHeaderBytes = 512;

constexpr std::array kChannels = {harmony::kAnalysis, harmony::kCommentary, harmony::kFinal};

// Returns whether `text` starts with these parts, each after a little white space or none.
Match match_parts(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (const Match match = opens_reasoning(text, part); match != Match::Yes) return match;
    text = trim_start(text).substr(part.size());
  }
  return Match::Yes;
}

// Returns whether `text` starts with the markup between two messages, of which models may leave out a part.
Match starts_next_message(std::string_view text, bool may_be_channel_alone) {
  using namespace harmony;
  Match match = std::max({match_parts(text, {kEnd, kStart}), match_parts(text, {kEnd, kChannel}),
                          match_parts(text, {kEnd, kAssistant, kChannel}),
                          match_parts(text, {kAuthor, kChannel}), match_parts(text, {kAuthor, kRecipient})});
  if (!may_be_channel_alone) return match;
  for (const std::string_view channel : kChannels) {
    for (const std::string_view next : {kMessage, kRecipient, kConstrain})
      match = std::max(match, match_parts(text, {kChannel, channel, next}));
  }
  return match;
}

// Returns the word that follows the first `prefix`, or an empty one.
std::string_view word_after(std::string_view header, std::string_view prefix) {
  const std::size_t start = header.find(prefix);
  if (start == std::string_view::npos) return {};
  const std::string_view rest = trim_start(header.substr(start + prefix.size()));
  return rest.substr(0, rest.find_first_of("< \t\r\n"));
}

// Returns the function that a header addresses, or an empty name. Without its namespace it must be listed.
std::string_view addressed_function(std::string_view header, const ToolUse& use) {
  std::string_view name = word_after(header, harmony::kRecipient);
  const bool has_namespace = take_prefix(name, kCallIdPrefix);
  if (name.empty() || use.choice == ToolChoice::None) return {};
  // A listed name may hold a space.
  const std::string_view rest(name.begin(), header.end());
  std::string_view listed;
  for (const Tool& tool : use.tools) {
    const std::size_t size = tool.name.size();
    if (size > listed.size() && rest.starts_with(tool.name) && rest.find_first_of("< \t\r\n", size) == size)
      listed = tool.name;
  }
  return listed.empty() && has_namespace ? name : listed;
}

HarmonyHeader read_harmony_header(std::string_view header, const ToolUse& use) {
  if (const std::string_view function = addressed_function(header, use); !function.empty())
    return {MessageKind::Call, std::string(function)};
  const std::string_view channel = word_after(header, harmony::kChannel);
  const bool has_recipient = !word_after(header, harmony::kRecipient).empty();
  const bool is_content =
      channel == harmony::kFinal || (!has_recipient && !channel.starts_with(harmony::kAnalysis));
  return {is_content ? MessageKind::Content : MessageKind::Reasoning};
}

// Returns the header of a message that lacks <|message|>: its author, channel, recipient and content type.
std::string_view unclosed_header(std::string_view message) {
  using namespace harmony;
  std::string_view rest = message;
  const auto take = [&](std::string_view part) {
    std::string_view after_spaces = trim_start(rest);
    if (!take_prefix(after_spaces, part)) return false;
    rest = after_spaces;
    return true;
  };
  const auto take_recipient = [&] {
    if (!take(kRecipient)) return false;
    rest.remove_prefix(std::min(rest.find_first_of("<{ \t\r\n"), rest.size()));
    return true;
  };
  take(kStart);
  take(kAssistant);
  bool has_recipient = take_recipient();
  while (take(kChannel)) {
    for (const std::string_view channel : kChannels) {
      if (take(channel)) break;
    }
    has_recipient |= take_recipient();
  }
  if (take(kConstrain) || has_recipient) take("json");
  return message.substr(0, message.size() - rest.size());
}

}  // namespace

HarmonyScanner::HarmonyScanner(const ToolUse& use, std::optional<MessageKind> open, bool is_constrained)
    : use_(use), open_(open), is_constrained_(is_constrained) {}

std::vector<HarmonyPiece> HarmonyScanner::push(std::string_view text, std::optional<Ending> ending) {
  unread_ = text_ += text;
  while (place_ == Place::Start    ? read_start(ending)
         : place_ == Place::Header ? read_header(ending)
                                   : read_body(ending)) {
  }
  text_.erase(0, text_.size() - unread_.size());
  return std::exchange(pieces_, {});
}

// A template of the operator's may lead the model to answer without any header.
bool HarmonyScanner::read_start(std::optional<Ending> ending) {
  if (open_) {
    begin_message(0, {*open_});
    return true;
  }
  Match header = is_constrained_ ? Match::Yes : Match::No;
  for (const std::string_view start :
       {harmony::kChannel, harmony::kStart, harmony::kMessage, harmony::kRecipient})
    header = std::max(header, opens_reasoning(unread_, start));
  if (header == Match::Maybe && !ending) return false;
  if (header == Match::No || (header == Match::Maybe && ending == Ending::Natural)) {
    begin_message(0, {MessageKind::Content});
  } else {
    place_ = Place::Header;
  }
  return true;
}

bool HarmonyScanner::read_header(std::optional<Ending> ending) {
  using namespace harmony;
  const std::size_t limit = is_constrained_ ? SIZE_MAX : kMaxHarmonyHeaderBytes;
  const std::string_view start = unread_.substr(0, limit);
  const std::string_view unclosed = unclosed_header(start);
  const bool has_recipient = !word_after(unclosed, kRecipient).empty();
  const std::size_t end = start.find(kMessage);
  // Arguments, or the end of the message, show that the model has left out <|message|>.
  const bool has_body =
      !is_constrained_ && (start.substr(0, end).find(kEnd) != std::string_view::npos ||
                           (has_recipient && trim_start(start.substr(unclosed.size())).starts_with('{')));
  if (end != std::string_view::npos && !has_body) {
    const std::string_view header = start.substr(0, end + kMessage.size());
    begin_message(header.size(), read_harmony_header(header, use_));
  } else if (has_body || start.size() == limit || (ending == Ending::Natural && has_recipient)) {
    begin_message(unclosed.size(), read_harmony_header(unclosed, use_));
  } else if (ending == Ending::Natural) {
    // The model has ended its reply, so what it wrote is its answer, whichever channel it named.
    begin_message(unclosed.size(), {MessageKind::Content});
  } else {
    if (ending) emit(HarmonyPiece::Kind::End, unread_.size());
    return false;
  }
  return true;
}

void HarmonyScanner::begin_message(std::size_t header_bytes, HarmonyHeader header) {
  const std::string_view text = unread_.substr(0, header_bytes);
  const bool is_preamble =
      header.kind == MessageKind::Content && word_after(text, harmony::kChannel) == harmony::kCommentary;
  body_ = header.kind == MessageKind::Reasoning ? Body::Reasoning : is_preamble ? Body::Preamble : Body::Last;
  pieces_.push_back({HarmonyPiece::Kind::Header, std::string(text), std::move(header)});
  unread_.remove_prefix(header_bytes);
  place_ = Place::Body;
}

Match HarmonyScanner::ends_body(std::string_view text) const {
  using namespace harmony;
  if (!is_constrained_) return starts_next_message(text, body_ != Body::Last);
  if (body_ == Body::Last) return Match::No;  // It may hold any text that its format allows.
  if (body_ == Body::Preamble) return match_start(text, kEnd);
  return std::max({match_start(text, kEnd), match_start(text, kStart), match_start(text, kChannel)});
}

bool HarmonyScanner::read_body(std::optional<Ending> ending) {
  using namespace harmony;
  std::size_t size = 0;
  Match ends = Match::No;
  for (; size < unread_.size(); ++size) {
    if (unread_[size] != '<') continue;
    ends = ends_body(unread_.substr(size));
    if (ends != Match::No) break;
  }
  const std::string_view rest = unread_.substr(size);
  const bool has_marker = rest.starts_with(kEnd) || rest.starts_with(kStart) || rest.starts_with(kChannel);
  emit(HarmonyPiece::Kind::Body, ending && !has_marker ? unread_.size() : size);
  if (ends != Match::Yes) {
    if (ending) emit(HarmonyPiece::Kind::End, unread_.size());
    return false;
  }
  // The next header takes all but <|end|>, as a grammar does.
  pieces_.push_back({HarmonyPiece::Kind::End, std::string(take_prefix(unread_, kEnd) ? kEnd : "")});
  place_ = Place::Header;
  return true;
}

void HarmonyScanner::emit(HarmonyPiece::Kind kind, std::size_t bytes) {
  if (bytes > 0) pieces_.push_back({kind, std::string(unread_.substr(0, bytes))});
  unread_.remove_prefix(bytes);
}

std::string HarmonyBodies::Text::extend(std::string_view text) {
  if (text.empty()) return {};
  const bool follows_another = !std::exchange(is_in_message, true) && !is_empty;
  is_empty = false;
  return std::string(follows_another ? "\n" : "").append(text);
}

void HarmonyBodies::begin(HarmonyHeader header) {
  header_ = std::move(header);
  reasoning_.is_in_message = content_.is_in_message = false;
  input_ = {};
  has_brace_ = false;
  arguments_ = {};
}

ReplyDelta HarmonyBodies::push(std::string_view text) {
  switch (header_.kind) {
    case MessageKind::Reasoning: return {.reasoning = reasoning_.extend(text)};
    case MessageKind::Content: return {.content = content_.extend(text)};
    case MessageKind::Call: break;
  }
  input_.text += text;
  if (!arguments_.done()) read_arguments();
  // White space alone is dropped after a call.
  if (arguments_.done() && !trim_start(input_.rest()).empty()) end_call();
  if (arguments_.done()) input_.at = input_.text.size();
  return output_.take_delta();
}

void HarmonyBodies::read_arguments() {
  if (!has_brace_) {
    input_.at = input_.text.size() - trim_start(input_.rest()).size();
    if (input_.exhausted()) return;
    has_brace_ = input_.next() == '{';
  }
  const bool is_sound = has_brace_ && arguments_.read(input_);
  if (arguments_.done()) {
    arguments_.complete(header_.function, {}, output_);
    return input_.claim();
  }
  arguments_.pass_on(header_.function, {}, output_);
  if (output_.is_sent()) input_.claim();
  if (!is_sound) end_call();
}

void HarmonyBodies::end_call() {
  output_.break_off();
  output_.add_content(content_.extend(std::string_view(input_.text).substr(input_.claimed)));
  header_ = {MessageKind::Content};
}

ReplyDelta HarmonyBodies::finish(Ending ending) {
  if (header_.kind == MessageKind::Call && !arguments_.done()) {
    if (!has_brace_ && ending == Ending::Natural && arguments_.read_whole("{}")) {
      arguments_.complete(header_.function, {}, output_);
    } else {
      end_call();
    }
  }
  header_ = {MessageKind::Reasoning};
  return output_.take_delta();
}

}  // namespace moesaic
