#pragma once

#include <string>
#include <string_view>

#include "text/chat/conversation.h"
#include "text/chat_template.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/tokenizer.h"

// A client's text must not become the tokens that steer a model. So before a conversation is rendered, each
// spelling of one gets a breaker after its first character: a character that the conversation does not have.
// The template then does not recognize the spelling, and the tokenizer drops the breaker and encodes plain
// text.
namespace moesaic::chat {

// A conversation that has every private-use character loses this one, since a refusal would let one tool
// result end it for good.
std::string choose_breaker(Conversation& conversation);

// Restores the breakers that a template has escaped, as in a JSON string or a Python repr.
std::string unescape_breakers(std::string rendered, std::string_view breaker);

// The added tokens that are special or look like markup. The others, such as runs of spaces, are ordinary
// text.
class ControlTokens {
 public:
  // `tokenizer` must outlive this object. For `turn_markup`, see probe_turn_markup().
  ControlTokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template, std::string_view turn_markup);

  // Breaks whole spellings, and the start of one at the end of a string. An assistant's content keeps the
  // marks that a model writes within its turn, such as those of reasoning and calls. So does a system
  // message, which may teach them.
  void break_spellings(Conversation& conversation, std::string_view breaker) const;
  // Breaks strings that the template's own punctuation could complete, as '<' ~ key ~ '>' does for "think".
  // Those may be words that the template looks for. Returns whether there were any.
  bool break_stems(Conversation& conversation, std::string_view breaker) const;

 private:
  struct Spellings {
    Spellings(const Tokenizer& tokenizer, const std::vector<AddedToken>& tokens);

    AddedTokenSplitter written;
    AddedTokenSplitter normalized;
  };

  void break_text(std::string& text, const Spellings& spellings, std::string_view breaker) const;

  const Tokenizer& tokenizer_;
  std::vector<AddedToken> tokens_;
  Spellings all_;
  Spellings all_but_reply_marks_;
  AddedTokenSplitter stems_;
};

}  // namespace moesaic::chat
