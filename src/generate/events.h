#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "sched/request.h"
#include "text/parsers/reply_delta.h"

// What comes out of the generation layer. A choice's events always have this order:
//
//   (BlockStart BlockDelta* BlockEnd)* Finish
//
// Blocks never overlap. Reasoning comes first and at most once, except that a model that writes harmony may
// return to it. Only a tool call can have no delta.
namespace moesaic {

enum class BlockKind { Reasoning, Text, ToolCall };

struct BlockStart {
  BlockKind kind;
  // Only a tool call has an id and a name.
  std::string call_id;
  std::string call_name;
};

struct BlockDelta {
  BlockKind kind;
  std::string text;  // A delta's text is never empty. For a tool call it is a piece of the arguments' JSON.
};

struct BlockEnd {
  BlockKind kind;
  bool broke_off = false;  // The block is a tool call whose arguments are unfinished.
};

struct Finish {
  // Returns the `finish_reason` of OpenAI and vLLM.
  const char* name() const;

  FinishReason reason = FinishReason::Stop;  // A failure comes as a RequestError instead.
  // The stop reason is the stop string or stop token, unless that is the model's main end token.
  std::variant<std::monostate, std::string, TokenId> stop_reason;
  bool chose_tools = false;  // The model has finished a call to a tool that the request did not name.
};

using ReplyEvent = std::variant<BlockStart, BlockDelta, BlockEnd, Finish>;

struct Usage {
  std::size_t prompt_tokens = 0;
  std::size_t cached_tokens = 0;  // of the prompt
  std::size_t generated_tokens = 0;
  std::size_t reasoning_tokens = 0;  // of those generated
};

// A ChoiceOutput is what one token adds to a choice. It does not depend on how many tokens a step brings.
// Text that may yet grow into a marker or a stop string comes with a later token.
struct ChoiceOutput {
  // Returns null unless this is the choice's last output.
  const Finish* finish() const { return events.empty() ? nullptr : std::get_if<Finish>(&events.back()); }

  std::optional<ScoredToken> token;  // A choice that ends without a token has one output without it.
  std::vector<ReplyEvent> events;
  std::string raw_text;                      // the text as the model wrote it, with its markers
  std::vector<ScoredToken> prompt_logprobs;  // In the first output, entry i scores prompt token i + 1.
  Usage usage;                               // of the whole choice so far
};

// Turns what the parsers find in one choice into ordered events, which it appends to `events`.
class BlockSequencer {
 public:
  // With `short_call_ids`, a call's id is nine letters and digits.
  explicit BlockSequencer(bool short_call_ids = false) : short_call_ids_(short_call_ids) {}

  void add_text(BlockKind kind, std::string text, std::vector<ReplyEvent>& events);
  void add_answer(ReplyDelta delta, std::vector<ReplyEvent>& events);
  // Ends the open block, if there is one. `broke_off` matters only for a tool call.
  void end_block(std::vector<ReplyEvent>& events, bool broke_off = true);

  bool has_complete_call() const { return has_complete_call_; }

 private:
  void add_call(ToolCallDelta call, std::vector<ReplyEvent>& events);
  std::string new_call_id() const;

  bool short_call_ids_;
  std::optional<BlockKind> open_;
  bool has_complete_call_ = false;
};

// Joins one choice's events, for a client that keeps reasoning, text and calls apart and not in order.
class BlockJoiner {
 public:
  void add(std::span<const ReplyEvent> events);
  // Returns what has been added since the last call.
  ReplyDelta take() { return std::exchange(joined_, {}); }

 private:
  ToolCallDelta& open_call();

  ReplyDelta joined_;
  int calls_ = 0;
};

// Returns 32 hexadecimal digits.
std::string random_id();

}  // namespace moesaic
