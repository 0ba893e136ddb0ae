#include "text/chat/control_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <charconv>

#include "core/memory/memory_budget.h"
#include "core/utf8.h"
#include "text/jinja/unicode.h"
#include "text/parsers/formats.h"
#include "text/parsers/reply_format.h"

namespace moesaic::chat {
namespace {

// Breakers come from the private use area, which no normalization changes.
constexpr char32_t kFirstBreaker = 0xE000;
constexpr std::size_t kBreakers = 0x1900;

// Some vocabularies, such as Gemma's, have these HTML tags as added tokens that are ordinary text.
constexpr std::string_view kHtmlElements =
    " a b blockquote body br caption code div em footer h1 h2 h3 h4 h5 h6 head header hr html i iframe img "
    "li ol p "
    "pre s span strong sub sup table tbody td tfoot th thead tr u ul ";

// Trusted content may contain the markers of reasoning and calls.
enum class Place { Role, TrustedContent, Other };

Place place_of_content(std::string_view role) {
  return role == "assistant" || role == "system" || role == "developer" ? Place::TrustedContent
                                                                        : Place::Other;
}

template <typename Visit>
void visit_strings(Json& value, Visit& visit) {
  if (value.is_string()) return visit(value.get_ref<std::string&>(), Place::Other);
  if (!value.is_structured()) return;
  for (Json& element : value) visit_strings(element, visit);
  if (!value.is_object()) return;
  // Keys are const, so the object is rebuilt.
  Json::object_t members;
  members.reserve(value.size());
  for (auto& [old_key, member] : value.get_ref<Json::object_t&>()) {
    std::string key = old_key;
    visit(key, Place::Other);
    members.emplace_back(std::move(key), std::move(member));
  }
  value.get_ref<Json::object_t&>().swap(members);
}

// Calls `visit(string, place)` for every string of a conversation, keys too.
template <typename Visit>
void visit_conversation(Conversation& conversation, Visit visit) {
  for (Message& message : conversation.messages) {
    for (std::string& part : message.parts) visit(part, place_of_content(message.role));
    visit(message.role, Place::Role);
    visit_strings(message.fields, visit);
    for (Call& call : message.calls) {
      visit(call.name, Place::Other);
      visit(call.arguments_text, Place::Other);
      visit_strings(call.arguments, visit);
      visit_strings(call.fields, visit);
    }
  }
  for (Json* list : {&conversation.tools, &conversation.documents, &conversation.arguments})
    visit_strings(*list, visit);
}

bool opens_with_punctuation(std::string_view text) {
  if (text.empty()) return false;
  const char32_t first = utf8::first(text).code;
  return !jinja::is_alphanumeric(first) && !jinja::is_space(first);
}

std::string_view after_punctuation(std::string_view text) {
  while (opens_with_punctuation(text)) utf8::pop_front(text);
  return text;
}

// The stem of "<|im_end|>" is "im_end".
std::string_view stem_of(std::string_view spelling) {
  std::string_view stem = after_punctuation(spelling);
  while (!stem.empty() && !jinja::is_alphanumeric(utf8::last(stem).code)) utf8::pop_back(stem);
  return stem;
}

bool is_control(const AddedToken& token, const ChatTemplate& chat_template) {
  const std::string_view text = token.content;
  const std::string_view stem = stem_of(text);
  if (token.special) return !text.empty();
  if (stem.size() == text.size() || std::ranges::all_of(stem, [](char c) { return c >= '0' && c <= '9'; }))
    return false;
  if (chat_template.mentions(text) || text.find('|') != text.npos || text.find("｜") != text.npos)
    return true;
  const bool bracketed =
      (text.starts_with('<') && text.ends_with('>')) || (text.starts_with('[') && text.ends_with(']'));
  return bracketed && kHtmlElements.find(fmt::format(" {} ", stem)) == kHtmlElements.npos;
}

std::vector<AddedToken> find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  std::vector<AddedToken> tokens;
  for (AddedToken token : tokenizer.added_tokens()) {
    token.content = std::string(jinja::trim(token.content));
    if (is_control(token, chat_template)) tokens.push_back(std::move(token));
  }
  return tokens;
}

// Removes the markers that a model writes within its turn.
std::vector<AddedToken> without_reply_markers(std::vector<AddedToken> tokens, const Tokenizer& tokenizer,
                                              const ChatTemplate& chat_template,
                                              std::string_view turn_markup) {
  // Harmony's markers also open and close the messages of every role.
  if (tokenizer.is_harmony()) return tokens;
  const std::vector<TokenId> parsed_markers = marker_tokens(tokenizer);
  std::erase_if(tokens, [&](const AddedToken& token) {
    if (token.id == tokenizer.bos() || token.id == tokenizer.eos()) return false;
    // Some templates write empty reasoning into every turn, so reasoning markers are recognized by name.
    if (token.content.find("think") != std::string::npos || std::ranges::count(parsed_markers, token.id) > 0)
      return true;
    // DeepSeek's formats have tokens for tasks and reminders, which no sample of plain turns shows.
    if (has_built_in_template(chat_template.mode())) return token.content == kDsmlMark;
    return turn_markup.find(token.content) == turn_markup.npos &&
           (!token.special || chat_template.mentions(token.content));
  });
  return tokens;
}

std::vector<AddedToken> normalized_tokens(const Tokenizer& tokenizer, std::vector<AddedToken> tokens) {
  std::erase_if(tokens, [](const AddedToken& token) { return !token.normalized; });
  for (AddedToken& token : tokens) token.content = tokenizer.normalize(token.content);
  return tokens;
}

std::vector<AddedToken> token_stems(std::vector<AddedToken> tokens) {
  for (AddedToken& token : tokens) token.content = std::string(stem_of(token.content));
  return tokens;
}

// Returns whether `text`, the tail of a string, starts with a spelling or could do so once more text follows.
bool opens_spelling(std::string_view text, const AddedTokenSplitter& spellings) {
  if (!spellings.may_start_with(text.front())) return false;
  return spellings.longest_prefix_of(text) ||
         (opens_with_punctuation(text) && spellings.has_token_with_prefix(text));
}

bool has_spelling(std::string_view text, const AddedTokenSplitter& spellings) {
  while (!text.empty() && !opens_spelling(text, spellings)) utf8::pop_front(text);
  return !text.empty();
}

// Puts a breaker after each character at which `breaks` holds for the rest of the trimmed text.
template <typename Predicate>
void insert_breakers(std::string& text, std::string_view breaker, Predicate breaks) {
  std::string broken;
  MemoryLease memory;
  std::size_t copied = 0;
  for (std::string_view rest = jinja::trim(text); !rest.empty();) {
    const bool breaking = breaks(rest);
    utf8::pop_front(rest);
    if (!breaking) continue;
    const auto end = static_cast<std::size_t>(rest.data() - text.data());
    memory.cover(2 * (broken.size() + text.size() - copied));
    broken.append(text, copied, end - copied).append(breaker);
    copied = end;
  }
  if (copied > 0) text = std::move(broken.append(text, copied));
}

// Templates drop everything before the last </think>, so markers that an answer only quotes must be broken.
// Content opens with real reasoning if it starts with <think>, or if it has only </think> and the message has
// no reasoning field.
void break_quoted_reasoning_markers(std::string& content, bool has_reasoning_field,
                                    const ReasoningFormat& markers, std::string_view breaker) {
  const std::size_t end = content.find(markers.close);
  if (end == content.npos) return;
  bool in_reasoning = jinja::trim(content).starts_with(markers.open) ||
                      (!has_reasoning_field && content.find(markers.open) > end);
  insert_breakers(content, breaker, [&](std::string_view rest) {
    if (!in_reasoning) return rest.starts_with(markers.open) || rest.starts_with(markers.close);
    in_reasoning = !rest.starts_with(markers.close);
    return false;
  });
}

}  // namespace

std::string choose_breaker(Conversation& conversation) {
  std::bitset<kBreakers> taken;
  visit_conversation(conversation, [&](std::string_view text, Place) {
    if (!utf8::is_valid(text)) throw Unrenderable("messages", "a string is not valid UTF-8");
    while (!text.empty()) {
      std::uint32_t code = utf8::pop_front(text);
      // An escape counts too, since it could not be told from one that the template has made.
      if (code == '\\' && text.starts_with('u') && text.size() > 4)
        std::from_chars(&text[1], &text[1] + 4, code, 16);
      if (code >= kFirstBreaker && code < kFirstBreaker + kBreakers) taken.set(code - kFirstBreaker);
    }
  });
  // Fonts and vocabularies favour the start of the area and its very end.
  std::size_t choice = kBreakers / 2;
  for (std::size_t tried = 0; tried < kBreakers && taken[choice]; ++tried) choice = (choice + 1) % kBreakers;
  return utf8::encode(static_cast<char32_t>(kFirstBreaker + choice));
}

std::string unescape_breakers(std::string rendered, std::string_view breaker) {
  const std::string escape = fmt::format("\\u{:04x}", static_cast<std::uint32_t>(utf8::first(breaker).code));
  std::string restored;
  std::size_t copied = 0;
  for (auto found = rendered.find(escape); found != rendered.npos; found = rendered.find(escape, copied)) {
    restored.append(rendered, copied, found - copied);
    while (restored.ends_with('\\')) restored.pop_back();  // Each further escaping has doubled the backslash.
    restored += breaker;
    copied = found + escape.size();
  }
  if (copied == 0) return rendered;
  restored.append(rendered, copied);
  return restored;
}

ControlTokens::Spellings::Spellings(const Tokenizer& tokenizer, const std::vector<AddedToken>& tokens)
    : written(tokens), normalized(normalized_tokens(tokenizer, tokens)) {}

ControlTokens::ControlTokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                             std::string_view turn_markup)
    : tokenizer_(tokenizer),
      tokens_(find_control_tokens(tokenizer, chat_template)),
      all_(tokenizer, tokens_),
      all_but_reply_markers_(tokenizer,
                             without_reply_markers(tokens_, tokenizer, chat_template, turn_markup)),
      stems_(token_stems(tokens_)) {}

void ControlTokens::break_spellings(Conversation& conversation, std::string_view breaker) const {
  visit_conversation(conversation, [&](std::string& text, Place place) {
    break_text(text, place == Place::TrustedContent ? all_but_reply_markers_ : all_, breaker);
  });
  for (Message& message : conversation.messages) {
    if (message.role != "assistant") continue;
    for (std::string& part : message.parts) {
      for (const ReasoningFormat& markers : {ReasoningFormat{}, kMiniMaxM3Reasoning})
        break_quoted_reasoning_markers(part, message.fields.contains("reasoning"), markers, breaker);
    }
  }
}

void ControlTokens::break_text(std::string& text, const Spellings& spellings,
                               std::string_view breaker) const {
  insert_breakers(text, breaker,
                  [&](std::string_view rest) { return opens_spelling(rest, spellings.written); });
  if (spellings.normalized.empty()) return;

  const std::string_view trimmed = jinja::trim(text);
  const MemoryLease memory(2 * trimmed.size());
  const std::string normal = tokenizer_.normalize(trimmed);
  if (normal == trimmed || !has_spelling(normal, spellings.normalized)) return;
  // We cannot tell which characters were normalized into the spelling, so a breaker goes between all of them,
  // except between a letter and its accents.
  insert_breakers(text, breaker, [](std::string_view rest) {
    return !jinja::is_space(utf8::pop_front(rest)) &&
           (rest.empty() || !utf8::is_mark(utf8::first(rest).code));
  });
}

bool ControlTokens::break_stems(Conversation& conversation, std::string_view breaker) const {
  bool any = false;
  visit_conversation(conversation, [&](std::string& text, Place place) {
    // Some templates make a role's token from its name.
    if (place != Place::Other) return;
    const std::string_view rest = after_punctuation(jinja::trim(text));
    const AddedToken* stem = stems_.longest_prefix_of(rest);
    if (!stem || (rest != stem->content && !opens_with_punctuation(rest.substr(stem->content.size()))))
      return;
    text.insert(static_cast<std::size_t>(rest.data() - text.data()) + utf8::first(rest).size, breaker);
    any = true;
  });
  return any;
}

}  // namespace moesaic::chat
