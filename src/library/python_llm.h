#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "core/token.h"

// The native half of the Python module, which python/bindings.cpp exposes. This header is not installed.
namespace moesaic {

struct OfflineModel;

namespace python {

// Each entry is a token's id, logprob, rank and text. A later entry replaces an earlier one for the same id.
using PositionLogprobs = std::vector<std::tuple<TokenId, double, std::optional<int>, std::string>>;

struct ChoiceResult {
  std::string text;  // `text` is as the model wrote it, and the next three fields are its parts.
  std::string reasoning;
  std::string content;
  std::vector<std::tuple<std::string, std::string, std::string>> tool_calls;  // id, name and arguments
  std::vector<TokenId> token_ids;
  std::optional<std::vector<PositionLogprobs>> logprobs;
  std::string finish_reason;
  std::variant<std::monostate, std::string, TokenId> stop_reason;
};

struct RequestResult {
  std::string id;
  std::optional<std::string> prompt;  // Only a chat has a prompt here: the text of its tokens.
  std::vector<TokenId> prompt_token_ids;
  std::optional<std::vector<PositionLogprobs>> prompt_logprobs;  // The first token has no entry.
  std::vector<ChoiceResult> choices;
};

// Every method throws an Error that names the flag or field at fault.
class Llm {
 public:
  // Receives the number of finished requests, many times a second and at the end. It may throw to end the
  // batch.
  using Progress = std::function<void(std::size_t finished)>;

  Llm(const std::string& model, const std::vector<std::string>& flags);
  ~Llm();

  int max_model_len() const;
  bool reset_prefix_cache() const;

  // Each body has the fields of /v1/completions or /v1/chat/completions. As in vLLM's `LLM`, `max_tokens` is
  // cut to the context, and tools only shape the prompt.
  std::vector<RequestResult> generate(const std::vector<std::string>& bodies, const Progress& progress) const;
  std::vector<RequestResult> chat(const std::vector<std::string>& bodies, const Progress& progress) const;

 private:
  const std::unique_ptr<OfflineModel> offline_;
};

}  // namespace python
}  // namespace moesaic
