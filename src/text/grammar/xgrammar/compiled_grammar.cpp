#include "text/grammar/xgrammar/compiled_grammar.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/grammar/limits.h"
#include "text/grammar/xgrammar/frame_tree.h"
#include "text/schema/matching/value_matcher.h"

namespace moesaic {
namespace {

class FramedMatcher final : public AnswerMatcher {
 public:
  FramedMatcher(const xgrammar::CompiledGrammar& frame, std::span<const Schema> schemas,
                const TokenIndex& tokens)
      : frame_(frame), schemas_(schemas), tokens_(tokens) {
    Readings readings{{FrameTree::kRoot}};
    cross_edges(readings);
    remember(std::move(readings));
  }

  const NextTokens& next_tokens() override;
  bool accept_token(TokenId token) override;
  bool accept_text(std::string_view text) override;
  void take_back() override;
  bool is_complete() override;

 private:
  // A Reading is one way to divide the text so far into frame and values.
  struct Reading {
    FrameTree::Node frame;  // Inside a value, the frame has already moved past the value's hole.
    std::optional<ValueMatcher> value = {};
    bool is_spelling_token = false;  // The frame has taken each byte of the current token so far.
  };
  using Readings = std::vector<Reading>;

  struct Step {
    Readings readings;
    std::size_t frame_nodes;
  };

  void advance(Readings& readings, char byte);
  void cross_edges(Readings& readings);
  void allow_by_bytes(const TokenTrie& trie, Reading start, TokenMask& mask);
  TokenMask tokens_after(const Readings& readings);
  bool remember(Readings readings);

  FrameTree frame_;
  std::span<const Schema> schemas_;
  const TokenIndex& tokens_;
  std::optional<NextTokens> next_tokens_;
  Readings masked_;          // `next_tokens_` was computed for these readings.
  std::vector<Step> steps_;  // The first step is for the empty answer.
};

void FramedMatcher::advance(Readings& readings, char byte) {
  spend_work();
  std::size_t kept = 0;
  for (Reading& reading : readings) {
    if (reading.value) {
      if (!reading.value->push(byte)) continue;
    } else {
      const std::optional<FrameTree::Node> next =
          frame_.after(reading.frame, {FrameTree::Move::Kind::Byte, byte});
      if (!next) continue;
      reading.frame = *next;
    }
    if (&reading != &readings[kept++]) readings[kept - 1] = std::move(reading);
  }
  readings.erase(readings.begin() + kept, readings.end());
}

// Adds the readings in which a value starts or ends just here.
void FramedMatcher::cross_edges(Readings& readings) {
  for (std::size_t index = 0; index < readings.size() && !schemas_.empty(); ++index) {
    if (readings.size() > grammar_limits::kReadings)
      fail("the grammar is too ambiguous: its JSON values can lie in more than {} ways",
           grammar_limits::kReadings);
    const FrameTree::Node frame = readings[index].frame;
    if (readings[index].value) {
      if (readings[index].value->is_complete()) readings.push_back({frame});
      continue;
    }
    for (const int hole : frame_.holes(frame)) {
      // A user's own tag can name a token that is no hole of ours.
      if (hole >= std::ssize(schemas_)) continue;
      if (const auto after = frame_.after(frame, {FrameTree::Move::Kind::Hole, hole}))
        readings.push_back({*after, ValueMatcher(schemas_[hole])});
    }
  }
}

// Tries, byte by byte, the trie's tokens that are not yet in the mask.
void FramedMatcher::allow_by_bytes(const TokenTrie& trie, Reading start, TokenMask& mask) {
  const std::vector<TokenTrie::Node>& nodes = trie.nodes();
  std::vector<Readings> after_bytes{{std::move(start)}};
  std::size_t lacking = 0;  // This is the next node whose token is not in the mask.
  trie.walk([&](const TokenTrie::Node& node) {
    const auto index = static_cast<std::size_t>(&node - nodes.data());
    lacking = std::max(lacking, index);
    while (lacking < nodes.size() && (nodes[lacking].token < 0 || mask.has(nodes[lacking].token))) ++lacking;
    if (lacking >= node.end) return false;

    if (after_bytes.size() == node.depth + 1) after_bytes.emplace_back();
    Readings& readings = after_bytes[node.depth + 1] = after_bytes[node.depth];
    advance(readings, static_cast<char>(node.symbol));
    if (readings.empty()) return false;
    if (node.token >= 0) mask.add(node.token);
    if (node.end > index + 1) cross_edges(readings);
    return true;
  });
  frame_.truncate(steps_.back().frame_nodes);
}

TokenMask FramedMatcher::tokens_after(const Readings& readings) {
  TokenMask mask(tokens_.size());
  for (const Reading& reading : readings) {
    if (!reading.value) frame_.allow_next(reading.frame, mask);
  }
  for (const Reading& reading : readings) {
    if (!reading.value) {
      if (!schemas_.empty()) allow_by_bytes(tokens_.all(), reading, mask);
      continue;
    }
    for (ValueMatcher& part : reading.value->parts()) {
      const bool is_in_string = part.takes_plain_tokens();
      if (is_in_string) part.allow_plain(tokens_, mask);
      allow_by_bytes(is_in_string ? tokens_.not_plain() : tokens_.all(), {reading.frame, std::move(part)},
                     mask);
    }
  }
  return mask;
}

// Most of a long answer lies inside strings, where one token after another has the same mask.
const NextTokens& FramedMatcher::next_tokens() {
  Readings readings = steps_.back().readings;
  const auto look_alike = [&](const Reading& now, const Reading& before) {
    return now.value && before.value && now.value->looks_like(*before.value, tokens_.all().height());
  };
  if (std::ranges::equal(readings, masked_, look_alike)) return *next_tokens_;

  next_tokens_ = {tokens_after(readings)};
  masked_ = readings;
  bool may_discourage = false;
  for (Reading& reading : readings) may_discourage |= reading.value && reading.value->keep_to_mentioned();
  if (may_discourage) next_tokens_->discouraged.emplace(next_tokens_->allowed).remove(tokens_after(readings));
  return *next_tokens_;
}

// A frame may ask for a token by its id, so a token that lies wholly in the frame goes to XGrammar whole.
bool FramedMatcher::accept_token(TokenId token) {
  Readings readings = schemas_.empty() ? Readings() : steps_.back().readings;
  for (Reading& reading : readings) reading.is_spelling_token = !reading.value;
  for (std::string_view text = tokens_.text(token); !text.empty() && !readings.empty();
       text.remove_prefix(1)) {
    advance(readings, text[0]);
    if (text.size() > 1) cross_edges(readings);
  }
  std::erase_if(readings, [](const Reading& reading) { return reading.is_spelling_token; });
  for (const Reading& reading : steps_.back().readings) {
    if (reading.value) continue;
    if (const auto next = frame_.after(reading.frame, {FrameTree::Move::Kind::Token, token}))
      readings.push_back({*next});
  }
  cross_edges(readings);
  return remember(std::move(readings));
}

bool FramedMatcher::accept_text(std::string_view text) {
  Readings readings = steps_.back().readings;
  for (const char byte : text) {
    advance(readings, byte);
    cross_edges(readings);
  }
  return remember(std::move(readings));
}

bool FramedMatcher::remember(Readings readings) {
  if (readings.empty()) {
    frame_.truncate(steps_.back().frame_nodes);
    return false;
  }
  if (WorkGuard* guard = WorkGuard::current()) {
    for (const Reading& reading : readings)
      guard->keep(sizeof(Step) + sizeof(reading) + (reading.value ? reading.value->bytes() : 0));
  }
  steps_.push_back({std::move(readings), frame_.size()});
  return true;
}

void FramedMatcher::take_back() {
  steps_.pop_back();
  frame_.truncate(steps_.back().frame_nodes);
}

bool FramedMatcher::is_complete() {
  return std::ranges::any_of(steps_.back().readings, [&](const Reading& reading) {
    return !reading.value && frame_.is_complete(reading.frame);
  });
}

}  // namespace

xgrammar::TokenizerInfo xgrammar_vocabulary(const TokenIndex& tokens) {
  return {tokens.texts(), xgrammar::VocabType::RAW, std::nullopt, /*stop_token_ids=*/std::vector<TokenId>()};
}

CompiledGrammar::CompiledGrammar(std::shared_ptr<const TokenIndex> tokens, xgrammar::CompiledGrammar frame,
                                 std::span<const SchemaSource> schemas)
    : Grammar(std::move(tokens)), frame_(std::move(frame)) {
  for (const SchemaSource& source : schemas) {
    try {
      schemas_.push_back(Schema::compile(source.text, source.options));
    } catch (const Error& fault) {
      if (source.label.empty()) throw;
      fail("{}: {}", source.label, fault.what());
    }
  }
}

std::unique_ptr<AnswerMatcher> CompiledGrammar::matcher() const {
  return std::make_unique<FramedMatcher>(frame_, schemas_, tokens());
}

std::size_t CompiledGrammar::bytes() const {
  std::size_t bytes = frame_.MemorySizeBytes();
  for (const Schema& schema : schemas_) bytes += schema.bytes();
  return bytes;
}

}  // namespace moesaic
