#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "text/jinja/syntax/lexer.h"

namespace moesaic::jinja {

// A TokenStream is the parsers' position among the tokens. A `word` is a name or a symbol.
class TokenStream {
 public:
  // A Nesting guards one level of the parsers' recursion.
  class Nesting {
   public:
    explicit Nesting(TokenStream& stream) : depth_(stream.depth_) {
      if (++depth_ > kMaxSyntaxNesting)
        stream.fail(fmt::format("nesting exceeded the limit of {} levels", kMaxSyntaxNesting));
    }
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  int line() const { return peek().line; }

  const Token& next() {
    const Token& token = peek();
    ++position_;
    return token;
  }

  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == TokenKind::Name || token.kind == TokenKind::Symbol) && token.text == word;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    next();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
  }

  const std::string& expect(TokenKind kind, std::string_view description) {
    if (!at(kind)) fail_expecting(description);
    return next().text;
  }

  const std::string& expect_name() { return expect(TokenKind::Name, "a name"); }

  std::size_t position() const { return position_; }
  // Returns whether a token from `first` up to the present one is the variable `name`.
  bool mentioned_since(std::size_t first, std::string_view name) const {
    for (std::size_t i = first; i < position_; ++i) {
      if (tokens_[i].kind == TokenKind::Name && tokens_[i].text == name && tokens_[i - 1].text != ".")
        return true;
    }
    return false;
  }

  [[noreturn]] void fail(std::string_view reason) const { fail_at_line(line(), reason); }
  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    if (at(TokenKind::End)) fail(fmt::format("expected {}, but the template ends", wanted));
    fail(fmt::format("expected {}, got '{}'", wanted, peek().text));
  }

 private:
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace moesaic::jinja
