#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "core/json_view.h"
#include "text/tokenizer/tokenizer.h"
#include "tools/eval/evaluation.h"
#include "tools/eval/json_client.h"

namespace moesaic {

struct RemoteOptions {
  std::optional<std::string> name;     // The default is the first that the server lists.
  std::optional<std::string> api_key;  // The default is VLLM_API_KEY, or else OPENAI_API_KEY.
  std::chrono::seconds timeout{600};

  bool operator==(const RemoteOptions&) const = default;
};

// Queries a model on a server that speaks vLLM's API. Every Error opens with the URL that was asked.
class RemoteModel {
 public:
  // `url` may end in /v1. The tokenizer is the one that the server is expected to have.
  RemoteModel(std::string url, const RemoteOptions& options, const Tokenizer& tokenizer);

  const std::string& name() const { return name_; }
  std::vector<ReportedPrediction> predict(std::span<const TokenId> window);

 private:
  JsonView ask(const std::string& url, const std::string& body = {});
  std::string first_listed_name();
  void check_spelling(TokenId token, const std::string& spelling, const std::string& url) const;

  std::string base_url_;  // ends in /v1
  JsonClient client_;
  const Tokenizer& tokenizer_;
  std::string name_;
};

}  // namespace moesaic
