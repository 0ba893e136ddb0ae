#pragma once

#include <string>

#include "text/tokenizer/tokenizer.h"
#include "tools/client/api_client.h"
#include "tools/eval/evaluation.h"

namespace moesaic {

// Queries a model on a server that speaks vLLM's API. Every Error opens with the URL that was asked.
class RemoteModel {
 public:
  // `url` may end in /v1. The tokenizer is the one that the server is expected to have.
  RemoteModel(std::string_view url, const RemoteOptions& options, const Tokenizer& tokenizer);

  const std::string& name() const { return name_; }
  std::vector<ReportedPrediction> predict(std::span<const TokenId> window);

 private:
  void check_spelling(TokenId token, const std::string& spelling, const std::string& url) const;

  ApiClient client_;
  const Tokenizer& tokenizer_;
  std::string name_;
};

}  // namespace moesaic
