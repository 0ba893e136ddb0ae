#include "server/openai/logprobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/utf8.h"

namespace moesaic {

double logprob_value(float logprob) { return logprob > -9999.0F ? logprob : -9999.0; }

std::string token_label(const Tokenizer& tokenizer, TokenId token, bool as_id) {
  return as_id ? fmt::format("token_id:{}", token) : utf8::repaired(tokenizer.bytes(token));
}

std::span<const TokenLogprob> best_alternatives(const ScoredToken& scored, int count) {
  return std::span(scored.top).first(std::min<std::size_t>(count, scored.top.size()));
}

Json logprob_entry(const Tokenizer& tokenizer, const ScoredToken& scored, int alternatives, bool as_ids) {
  const auto describe = [&](TokenId token, float logprob) -> Json {
    Json bytes = Json::array();
    for (const char byte : tokenizer.bytes(token)) bytes.push_back(static_cast<unsigned char>(byte));
    return {{"token", token_label(tokenizer, token, as_ids)},
            {"logprob", logprob_value(logprob)},
            {"bytes", std::move(bytes)}};
  };
  Json entry = describe(scored.token, scored.logprob);
  Json& others = entry["top_logprobs"] = Json::array();
  for (const TokenLogprob& other : best_alternatives(scored, alternatives))
    others.push_back(describe(other.token, other.logprob));
  return entry;
}

}  // namespace moesaic
