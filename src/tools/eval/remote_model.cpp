#include "tools/eval/remote_model.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json_view.h"
#include "core/text.h"

namespace moesaic {
namespace {

// This many logprobs are asked for at each token of a prompt, which is what a server allows by default.
constexpr int kRemoteAlternatives = 20;

std::string prompt_logprobs_request(const std::string& model, std::span<const TokenId> prompt) {
  // vLLM refuses a max_tokens of 0 without `echo`.
  return to_text({{"model", model},
                  {"prompt", std::vector(prompt.begin(), prompt.end())},
                  {"max_tokens", 1},
                  {"temperature", 0},
                  {"prompt_logprobs", kRemoteAlternatives}});
}

// `place` maps the ids of the best tokens, and of the prompt's own, to their logprobs.
ReportedPrediction read_prediction(const JsonView& place, TokenId token) {
  const auto logprob_of = [&](const std::string& id) {
    return place[id].required()["logprob"].required().number(std::numeric_limits<float>::lowest(), 1).value();
  };
  ReportedPrediction prediction{.logprob = logprob_of(std::to_string(token))};
  for (const std::string& id : place.keys()) {
    const std::optional<TokenId> other = parse_whole<TokenId>(id);
    if (!other || *other < 0) fail("'{}' is not a token id", id);
    prediction.top.push_back({*other, static_cast<float>(logprob_of(id))});
  }
  // The prompt's own token is dropped unless it is among the best, or the text would bias the estimate of the
  // divergence.
  std::ranges::stable_sort(prediction.top, std::greater{}, &TokenLogprob::logprob);
  prediction.top.resize(std::min<std::size_t>(prediction.top.size(), kRemoteAlternatives));
  return prediction;
}

// Servers differ in how they spell spaces, and parts of characters.
std::string letters_and_digits(std::string_view spelling) {
  std::string kept(spelling);
  std::erase_if(kept, [](unsigned char byte) { return std::isalnum(byte) == 0; });
  return kept;
}

}  // namespace

RemoteModel::RemoteModel(std::string_view url, const RemoteOptions& options, const Tokenizer& tokenizer)
    : client_(url, options),
      tokenizer_(tokenizer),
      name_(options.name ? *options.name : client_.first_model()) {}

std::vector<ReportedPrediction> RemoteModel::predict(std::span<const TokenId> window) {
  const ApiClient::Reply reply = client_.exchange("/v1/completions", prompt_logprobs_request(name_, window));
  if (!reply.ok()) throw Error(reply.refusal());
  std::vector<ReportedPrediction> predictions;
  std::vector<std::pair<TokenId, std::string>> spellings;
  try {
    const JsonView body = JsonView::parse(reply.body, "its body");
    const JsonView places = body["choices"].required().at(0)["prompt_logprobs"].required();
    if (places.size() != window.size()) {
      places.reject(fmt::format("has {} entries for {} tokens", places.size(), window.size()));
    }
    for (std::size_t index = 1; index < window.size(); ++index) {
      const TokenId token = window[index];
      predictions.push_back(read_prediction(places.at(index), token));
      if (auto spelling = places.at(index)[std::to_string(token)]["decoded_token"].string()) {
        spellings.emplace_back(token, std::move(*spelling));
      }
    }
  } catch (const Error& fault) {
    fail("{}: the reply is not shaped as vLLM's: {}", reply.url, fault.what());
  }
  for (const auto& [token, spelling] : spellings) check_spelling(token, spelling, reply.url);
  return predictions;
}

void RemoteModel::check_spelling(TokenId token, const std::string& spelling, const std::string& url) const {
  const std::string_view ours = tokenizer_.bytes(token);
  if (tokenizer_.is_special(token) || !utf8::is_valid(ours) || spelling == tokenizer_.piece(token)) return;
  if (letters_and_digits(spelling) != letters_and_digits(ours)) {
    fail("{}: the server has another tokenizer: token {} is {:?} there, and {:?} here", url, token, spelling,
         ours);
  }
}

}  // namespace moesaic
