#include "text/jinja/syntax/parser.h"

#include <initializer_list>

#include "text/jinja/syntax/expression_parser.h"
#include "text/jinja/syntax/token_stream.h"

namespace moesaic::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  // Parses up to the name of a tag in `endings`, or to the end of the template if `endings` is empty.
  Body statements(std::initializer_list<std::string_view> endings) {
    const TokenStream::Nesting nesting(tokens_);
    Body body;
    while (!tokens_.at(TokenKind::End)) {
      const Token& token = tokens_.next();
      if (token.kind == TokenKind::Text) {
        body.push_back({token.line, Output{{.kind = ExpressionKind::Constant,
                                            .line = token.line,
                                            .constant = Value::literal(token.text)}}});
      } else if (token.kind == TokenKind::OutputBegin) {
        body.push_back({token.line, Output{expressions_.expressions()}});
        tokens_.expect(TokenKind::OutputEnd, "'}}'");
      } else {
        for (const std::string_view ending : endings) {
          if (tokens_.at(ending)) return body;
        }
        body.push_back(tag());
        end_tag();
      }
    }
    if (endings.size() > 0) tokens_.fail_expecting(fmt::format("'{}'", *std::rbegin(endings)));
    return body;
  }

 private:
  void end_tag() { tokens_.expect(TokenKind::TagEnd, "'%}'"); }

  // Ends the present tag and parses what it encloses.
  Body block(std::initializer_list<std::string_view> endings) {
    tokens_.accept(":");
    end_tag();
    return statements(endings);
  }

  Body closed_block(std::string_view ending) {
    Body body = block({ending});
    tokens_.next();
    return body;
  }

  Statement tag() {
    const int line = tokens_.line();
    const std::string& name = tokens_.expect(TokenKind::Name, "a tag name");
    if (name == "if") return {line, if_tag()};
    if (name == "for") return {line, for_tag()};
    if (name == "set") return set_tag(line);
    if (name == "filter") return {line, capture({}, expressions_.filter(block_text()), "endfilter")};
    if (name == "with") return {line, with_tag()};
    if (name == "generation") return {line, With{.body = closed_block("endgeneration")}};
    if (name == "macro") return {line, macro_tag()};
    if (name == "call") return {line, call_tag()};
    if (name == "print") return {line, Output{expressions_.expression()}};
    if (name != "break" && name != "continue") fail_at_line(line, fmt::format("unexpected tag '{}'", name));
    if (!in_loop_) fail_at_line(line, fmt::format("'{}' outside a loop", name));
    return {line, name == "break" ? Flow::Break : Flow::Continue};
  }

  If if_tag() {
    If result;
    do {
      result.branches.push_back({expressions_.expressions_before_if(), block({"elif", "else", "endif"})});
    } while (tokens_.accept("elif"));
    if (tokens_.accept("else")) result.otherwise = block({"endif"});
    tokens_.next();
    return result;
  }

  For for_tag() {
    Expression target = expressions_.target();
    tokens_.expect("in");
    For result{.target = std::move(target), .iterable = expressions_.expressions_before_if()};
    if (tokens_.accept("if")) result.condition = expressions_.expression();
    result.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.body = block({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.accept("else")) result.otherwise = block({"endfor"});
    tokens_.next();
    return result;
  }

  Statement set_tag(int line) {
    Expression target = expressions_.target();
    if (tokens_.accept("=")) return {line, Set{std::move(target), expressions_.expressions()}};
    return {line, capture(std::move(target), block_text(), "endset")};
  }

  Expression block_text() const { return {.kind = ExpressionKind::BlockText, .line = tokens_.line()}; }

  Capture capture(std::optional<Expression> target, Expression filters, std::string_view ending) {
    while (tokens_.accept("|")) filters = expressions_.filter(std::move(filters));
    return {std::move(target), std::move(filters), closed_block(ending)};
  }

  With with_tag() {
    With result;
    while (!tokens_.at(TokenKind::TagEnd)) {
      if (!result.bindings.empty()) tokens_.expect(",");
      Expression target = expressions_.target();
      tokens_.expect("=");
      result.bindings.push_back({std::move(target), expressions_.expression()});
    }
    result.body = closed_block("endwith");
    return result;
  }

  MacroDefinition macro_tag() {
    MacroDefinition macro{.name = tokens_.expect_name(), .parameters = parameters()};
    macro_body(macro, "endmacro");
    return macro;
  }

  CallBlock call_tag() {
    MacroDefinition caller{.name = "caller"};
    if (tokens_.at("(")) caller.parameters = parameters();
    Expression call = expressions_.expression();
    if (call.kind != ExpressionKind::Call) tokens_.fail("expected a call after 'call'");
    macro_body(caller, "endcall");
    return {std::move(call), std::move(caller)};
  }

  std::vector<MacroDefinition::Parameter> parameters() {
    std::vector<MacroDefinition::Parameter> result;
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!result.empty()) tokens_.expect(",");
      result.push_back({tokens_.expect_name()});
      if (tokens_.accept("=")) result.back().fallback = expressions_.expression();
    }
    return result;
  }

  void macro_body(MacroDefinition& macro, std::string_view ending) {
    const std::size_t start = tokens_.position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    macro.body = closed_block(ending);
    in_loop_ = was_in_loop;
    const auto takes = [&](std::string_view name) {
      for (const auto& parameter : macro.parameters) {
        if (parameter.name == name) return false;
      }
      return tokens_.mentioned_since(start, name);
    };
    macro.takes_varargs = takes("varargs");
    macro.takes_kwargs = takes("kwargs");
    macro.takes_caller = takes("caller");
  }

  TokenStream tokens_;
  ExpressionParser expressions_{tokens_};
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) { return Parser(source).statements({}); }

}  // namespace moesaic::jinja
