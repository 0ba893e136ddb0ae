#include "server/logprob_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/tokenizer/utf8.h"

namespace moesaic {
namespace {

// A double holds the float exactly and is printed so that it reads back the same. JSON has no infinity.
double logprob_value(float logprob) { return logprob > -9999.0F ? logprob : -9999.0; }

std::span<const TokenLogprob> best(const SampledToken& sampled, int count) {
  return std::span(sampled.top).first(static_cast<std::size_t>(std::min(count, sampled.top_count)));
}

}  // namespace

Json LogprobWriter::chat(std::span<const SampledToken> tokens) const {
  Json content = Json::array();
  for (const SampledToken& sampled : tokens) {
    Json entry = chat_entry({sampled.token, sampled.logprob});
    Json& alternatives = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& other : best(sampled, *options_.logprobs)) {
      alternatives.push_back(chat_entry(other));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

Json LogprobWriter::completion(std::span<const TokenId> echoed, const ChoiceOutput& output,
                               std::size_t& offset) const {
  Json offsets = Json::array(), values = Json::array(), labels = Json::array(), tops = Json::array();
  const auto add = [&](TokenId token, Json value, Json top) {
    std::string text = label(token);
    offsets.push_back(offset);
    offset += std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    values.push_back(std::move(value));
    labels.push_back(std::move(text));
    tops.push_back(std::move(top));
  };
  const auto add_scored = [&](std::span<const SampledToken> tokens) {
    for (const SampledToken& sampled : tokens) {
      add(sampled.token, logprob_value(sampled.logprob), top_by_label(sampled));
    }
  };
  if (!echoed.empty()) {
    add(echoed.front(), nullptr, nullptr);
    add_scored(output.prompt_logprobs);
  }
  add_scored(output.tokens);
  return {{"text_offset", std::move(offsets)},
          {"token_logprobs", std::move(values)},
          {"tokens", std::move(labels)},
          {"top_logprobs", std::move(tops)}};
}

Json LogprobWriter::prompt(std::span<const SampledToken> scored) const {
  Json positions = Json::array();
  positions.push_back(nullptr);
  for (const SampledToken& sampled : scored) {
    Json by_id = Json::object();
    const auto add = [&](TokenId token, float logprob, int rank) {
      by_id[std::to_string(token)] = {
          {"logprob", logprob_value(logprob)}, {"rank", rank}, {"decoded_token", text(token)}};
    };
    add(sampled.token, sampled.logprob, sampled.rank);
    int rank = 0;
    for (const TokenLogprob& other : best(sampled, *options_.prompt_logprobs)) {
      add(other.token, other.logprob, ++rank);
    }
    positions.push_back(std::move(by_id));
  }
  return positions;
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
Json LogprobWriter::top_by_label(const SampledToken& sampled) const {
  Json top = Json::object();
  for (const TokenLogprob& other : best(sampled, *options_.logprobs)) {
    top.emplace(label(other.token), logprob_value(other.logprob));
  }
  top.emplace(label(sampled.token), logprob_value(sampled.logprob));
  return top;
}

}  // namespace moesaic
