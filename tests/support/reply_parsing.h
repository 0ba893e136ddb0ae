#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "text/parsers/reply_format.h"

namespace moesaic::test {

inline ReplyDelta parse_harmony(HarmonyParser& parser, std::string_view text, Ending ending,
                                const std::function<std::size_t()>& next_size,
                                const std::function<void(const ReplyDelta&)>& see) {
  ReplyDelta reply;
  const auto add = [&](ReplyDelta delta) {
    if (see) see(delta);
    reply.append(std::move(delta));
  };
  const auto add_pieces = [&](const std::vector<HarmonyPiece>& pieces) {
    for (const HarmonyPiece& piece : pieces) {
      if (piece.kind == HarmonyPiece::Kind::Header) parser.bodies.begin(piece.header);
      if (piece.kind == HarmonyPiece::Kind::Body) add(parser.bodies.push(piece.text));
      if (piece.kind == HarmonyPiece::Kind::End) add(parser.bodies.finish(Ending::Natural));
    }
  };
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, next_size());
    add_pieces(parser.scanner.push(piece, std::nullopt));
    text.remove_prefix(piece.size());
  }
  add_pieces(parser.scanner.push("", ending));
  add(parser.bodies.finish(ending));
  return reply;
}

// Puts a reply through the parsers of `format`, in pieces of the sizes that `next_size` gives, and joins the
// deltas. Each is shown to `see` first.
inline ReplyDelta parse_reply(const ReplyFormat& format, const ToolUse& use, std::string_view text,
                              Ending ending, const std::function<std::size_t()>& next_size,
                              const std::function<void(const ReplyDelta&)>& see = nullptr) {
  const Reasoning reasoning = format.parses_reasoning() ? Reasoning::Expected : Reasoning::None;
  const bool is_constrained = use.grammar != CallGrammar::None;
  if (const auto harmony = format.harmony_parser(reasoning, use, is_constrained))
    return parse_harmony(*harmony, text, ending, next_size, see);
  std::optional<ReasoningParser> splitter;
  if (reasoning != Reasoning::None) splitter.emplace(format.reasoning_rules(reasoning, use, is_constrained));
  const auto answer = format.answer_parser(reasoning, use, is_constrained);

  // Every <tool_call> counts as a token.
  OpenerTokens tokens;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view token =
        rest.substr(0, std::min(rest.find(kToolCall), rest.size()) + kToolCall.size());
    tokens.add(token);
    if (splitter) splitter->note_token(token);
    rest.remove_prefix(token.size());
  }

  ReplyDelta reply;
  std::size_t lead_bytes = 0;
  const auto add = [&](const ReasoningSplit& split) {
    lead_bytes += split.lead.size();
    if (!split.answer.empty()) tokens.tell(*answer, lead_bytes);
    ReplyDelta delta = answer->push(split.answer);
    delta.reasoning = split.reasoning;
    if (see) see(delta);
    reply.append(std::move(delta));
  };
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, next_size());
    add(splitter ? splitter->push(piece) : ReasoningSplit{.answer = std::string(piece)});
    text.remove_prefix(piece.size());
  }
  if (splitter) add(splitter->finish(ending));
  reply.append(answer->finish(ending));
  return reply;
}

}  // namespace moesaic::test
