#pragma once

#include <string>
#include <string_view>

#include "text/chat/conversation.h"
#include "text/chat_template.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/tokenizer.h"

// A client's text must not become the tokens that steer a model. So before a conversation is rendered, each
// spelling of a control token gets a "breaker" after its first character. The breaker is a character that the
// conversation does not contain. The template then does not recognize the spelling, and the tokenizer drops
// the breaker and encodes plain text.
namespace moesaic::chat {

// Returns the breaker. A conversation that has every private-use character loses the chosen one, since a
// refusal would let one tool result end the conversation for good.
std::string choose_breaker(Conversation& conversation);

// Restores the breakers that a template has escaped, as in a JSON string or a Python repr.
std::string unescape_breakers(std::string rendered, std::string_view breaker);

// Control tokens are the added tokens that are special or look like markup. Other added tokens, such as runs
// of spaces, are ordinary text.
class ControlTokens {
 public:
  // `tokenizer` must outlive this object. For `turn_markup`, see probe_turn_markup().
  ControlTokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template, std::string_view turn_markup);

  // Breaks whole spellings, and a spelling's prefix at the end of a string. An assistant's content keeps the
  // markers that a model writes within its turn, such as the markers of reasoning and calls. A system message
  // keeps them too, because it may teach them.
  void break_spellings(Conversation& conversation, std::string_view breaker) const;
  // Breaks strings that the template's own punctuation could complete, as '<' ~ key ~ '>' does for "think".
  // Such strings may also be words that the template looks for. Returns whether it broke any.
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
  Spellings all_but_reply_markers_;
  AddedTokenSplitter stems_;
};

}  // namespace moesaic::chat
