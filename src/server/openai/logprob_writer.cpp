#include "server/openai/logprob_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/utf8.h"

namespace moesaic {
namespace {

// A double holds the float exactly and is printed so that it reads back the same. JSON has no infinity.
double logprob_value(float logprob) { return logprob > -9999.0F ? logprob : -9999.0; }

std::span<const TokenLogprob> best(const ScoredToken& sampled, int count) {
  return std::span(sampled.top).first(std::min(static_cast<std::size_t>(count), sampled.top.size()));
}

void add_element(TextBlocks& elements, const Json& element) {
  if (!elements.empty()) elements += ",";
  elements += to_text(element);
}

void take_array(TextBlocks& json, std::string_view before, TextBlocks& elements) {
  ((json += before) += "[").splice(elements);
  json += "]";
}

}  // namespace

void LogprobWriter::add_prompt(TokenId first, std::span<const ScoredToken> scored) {
  if (options_.prompt_logprobs) {
    add_element(prompt_, nullptr);
    for (const ScoredToken& sampled : scored) add_element(prompt_, prompt_entry(sampled));
  }
  if (options_.logprobs && options_.echo && !chat_) {
    add_to_completion(first, nullptr, nullptr);
    add(scored);
  }
}

void LogprobWriter::add(std::span<const ScoredToken> tokens) {
  if (!options_.logprobs) return;
  for (const ScoredToken& sampled : tokens) {
    if (!chat_) {
      add_to_completion(sampled.token, logprob_value(sampled.logprob), top_by_label(sampled));
      continue;
    }
    Json entry = chat_entry({sampled.token, sampled.logprob});
    Json& alternatives = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& other : best(sampled, *options_.logprobs))
      alternatives.push_back(chat_entry(other));
    add_element(tops_, entry);
  }
}

void LogprobWriter::add_to_completion(TokenId token, const Json& value, const Json& top) {
  const std::string name = label(token);
  add_element(offsets_, offset_);
  offset_ += std::ranges::count_if(name, [](char byte) { return !utf8::is_continuation(byte); });
  add_element(values_, value);
  add_element(labels_, name);
  add_element(tops_, top);
}

std::size_t LogprobWriter::bytes() const {
  return offsets_.size() + values_.size() + labels_.size() + tops_.size() + prompt_.size();
}

void LogprobWriter::take_logprobs(TextBlocks& json) {
  if (!options_.logprobs) {
    json += "null";
    return;
  }
  if (!chat_) {
    take_array(json, R"({"text_offset":)", offsets_);
    take_array(json, R"(,"token_logprobs":)", values_);
    take_array(json, R"(,"tokens":)", labels_);
  }
  take_array(json, chat_ ? R"({"content":)" : R"(,"top_logprobs":)", tops_);
  json += "}";
}

void LogprobWriter::take_prompt_logprobs(TextBlocks& json) {
  if (options_.prompt_logprobs) return take_array(json, "", prompt_);
  json += "null";
}

Json LogprobWriter::prompt_entry(const ScoredToken& sampled) const {
  Json by_id = Json::object();
  const auto add_value = [&](TokenId token, float logprob, int rank) {
    by_id[std::to_string(token)] = {
        {"logprob", logprob_value(logprob)}, {"rank", rank}, {"decoded_token", text(token)}};
  };
  add_value(sampled.token, sampled.logprob, sampled.rank);
  int rank = 0;
  for (const TokenLogprob& other : best(sampled, *options_.prompt_logprobs))
    add_value(other.token, other.logprob, ++rank);
  return by_id;
}

std::string LogprobWriter::text(TokenId token) const {
  std::string result;
  utf8::Assembler assembler(utf8::Replacement::PerCharacter);
  assembler.push(tokenizer_.bytes(token), result);
  assembler.flush(result);
  return result;
}

std::string LogprobWriter::label(TokenId token) const {
  return options_.tokens_as_ids ? fmt::format("token_id:{}", token) : text(token);
}

Json LogprobWriter::chat_entry(TokenLogprob scored) const {
  Json raw = Json::array();
  for (const char byte : tokenizer_.bytes(scored.token)) raw.push_back(static_cast<unsigned char>(byte));
  return {
      {"token", label(scored.token)}, {"logprob", logprob_value(scored.logprob)}, {"bytes", std::move(raw)}};
}

// Where tokens share a label, as parts of characters do, the likeliest keeps it: evaluation harnesses take
// the largest value here for the greedy choice.
Json LogprobWriter::top_by_label(const ScoredToken& sampled) const {
  Json top = Json::object();
  for (const TokenLogprob& other : best(sampled, *options_.logprobs)) {
    top.emplace(label(other.token), logprob_value(other.logprob));
  }
  top.emplace(label(sampled.token), logprob_value(sampled.logprob));
  return top;
}

}  // namespace moesaic
