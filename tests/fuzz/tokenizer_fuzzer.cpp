#include "fuzz/fuzzing.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

// The input is a text, tokenizer_config.json, and tokenizer.json, tiktoken.model or tokenizer.model.
void moesaic::fuzz(std::string_view input) {
  const test::ScratchFolder folder;
  const std::string_view text = take_section(input);
  folder.write("tokenizer_config.json", take_section(input));
  const char* other = input.starts_with("AA==") ? "tiktoken.model" : "tokenizer.model";
  folder.write(input.starts_with('{') ? "tokenizer.json" : other, input);

  tolerate([&] { ChatTemplate::load(folder.path()); });
  const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::load(folder.path());
  const std::vector<TokenId> tokens = tokenizer->encode(text, true);
  for (const TokenId token : tokens) require(token >= 0 && token < tokenizer->size());
  tokenizer->decode(tokens, false);
}
