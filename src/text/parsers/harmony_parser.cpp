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

constexpr std::string_view kEndThenStart = "<|end|><|start|>assistant";
// Models sometimes leave out a part of the markup between two messages.
constexpr std::array<std::string_view, 4> kBodyEnds = {
    "<|end|><|start|>", "<|end|><|channel|>", "<|start|>assistant<|channel|>", "<|start|>assistant to="};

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
  const bool is_content = channel == "final" || (!has_recipient && !channel.starts_with("analysis"));
  return {is_content ? MessageKind::Content : MessageKind::Reasoning};
}

// Returns how much of a message that lacks <|message|> is its header: its author and its channel.
std::size_t unclosed_header_bytes(std::string_view message) {
  std::string_view rest = message;
  take_prefix(rest, harmony::kStart);
  take_prefix(rest, harmony::kAssistant);
  if (take_prefix(rest, harmony::kChannel)) {
    for (const std::string_view channel : {"analysis", "commentary", "final"}) {
      if (take_prefix(rest, channel)) break;
    }
  }
  return message.size() - rest.size();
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
  const std::size_t limit = is_constrained_ ? SIZE_MAX : kMaxHarmonyHeaderBytes;
  if (const std::size_t end = unread_.substr(0, limit).find(harmony::kMessage);
      end != std::string_view::npos) {
    const std::string_view header = unread_.substr(0, end + harmony::kMessage.size());
    begin_message(header.size(), read_harmony_header(header, use_));
    return true;
  }
  if (unread_.size() < limit && ending != Ending::Natural) {
    if (ending) emit(HarmonyPiece::Kind::End, unread_.size());
    return false;
  }
  // The model has ended its reply, so what it wrote is its answer, whichever channel it named.
  const bool is_reasoning = unread_.size() >= limit &&
                            word_after(unread_.substr(0, limit), harmony::kChannel).starts_with("analysis");
  begin_message(unclosed_header_bytes(unread_),
                {is_reasoning ? MessageKind::Reasoning : MessageKind::Content});
  return true;
}

void HarmonyScanner::begin_message(std::size_t header_bytes, HarmonyHeader header) {
  body_ends_.assign(kBodyEnds.begin(), kBodyEnds.end());
  if (is_constrained_) {
    // The last message may hold any text that its format allows.
    const bool is_preamble = word_after(unread_.substr(0, header_bytes), harmony::kChannel) == "commentary";
    const bool is_last =
        header.kind == MessageKind::Call || (header.kind == MessageKind::Content && !is_preamble);
    body_ends_.assign(is_last ? 0 : 1, kEndThenStart);
  }
  pieces_.push_back(
      {HarmonyPiece::Kind::Header, std::string(unread_.substr(0, header_bytes)), std::move(header)});
  unread_.remove_prefix(header_bytes);
  place_ = Place::Body;
}

bool HarmonyScanner::read_body(std::optional<Ending> ending) {
  const FoundMarker found = find_marker(unread_, body_ends_);
  const std::string_view rest = unread_.substr(found.start);
  const bool has_marker = rest.starts_with(harmony::kEnd) || rest.starts_with(harmony::kStart);
  emit(HarmonyPiece::Kind::Body, ending && !has_marker ? unread_.size() : found.start);
  if (!found.is_whole) {
    if (ending) emit(HarmonyPiece::Kind::End, unread_.size());
    return false;
  }
  // A grammar's text starts after the author. Any other header takes all but <|end|>.
  const std::size_t end = is_constrained_                   ? found.marker.size()
                          : rest.starts_with(harmony::kEnd) ? harmony::kEnd.size()
                                                            : harmony::kStart.size();
  emit(HarmonyPiece::Kind::End, end);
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
