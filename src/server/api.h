#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "core/json_view.h"
#include "core/threads/task_pool.h"
#include "generate/generator.h"
#include "server/http/api_keys.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"
#include "server/openai/plain_replies.h"
#include "server/openai/request_reader.h"
#include "server/options.h"
#include "server/protocol.h"

namespace moesaic {

// Serves the routes of docs/http-api.md. The destructor waits for the requests that are being read.
class Api {
 public:
  // The references must outlive this object.
  Api(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics);

  // wants_body() and handle() make an HttpHandler.
  bool wants_body(HttpRequest& request) const;
  void handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder);

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpResponder> responder;
  };
  struct Route;
  using ReadRequest = ProtocolRequest (RequestReader::*)(const JsonView&, RequestReader::HeaderId) const;

  static std::span<const Route> routes();
  std::string_view path_of(const HttpRequest& request) const;
  const HttpRequest::Access& access_of(HttpRequest& request) const;
  bool needs_no_api_key(const HttpRequest& request) const;
  const Route* find_route(const HttpRequest& request) const;
  void route(Call call);
  TaskPool& intake_for(const HttpRequest& request);
  // Parses the body, and frees its text.
  JsonView read_body(HttpRequest& request);
  void check_engine() const;

  void health(Call& call);
  void version(Call& call);
  void load(Call& call);
  void metrics(Call& call);
  void expert_load(Call& call);
  void models(Call& call);
  void tokenizer_info(Call& call);
  void tokenize(Call& call);
  void detokenize(Call& call);
  void completions(Call& call) { generate(call, &RequestReader::read_completion); }
  void chat_completions(Call& call) { generate(call, &RequestReader::read_chat); }
  void generate(Call& call, ReadRequest read);

  Generator& generator_;
  const TextModel& model_;
  const ServerOptions& options_;
  const ModelCard card_;
  Metrics& metrics_;
  const ApiKeys keys_;
  const ApiKeys metrics_keys_;
  const std::optional<HttpResponse> tokenizer_info_;
  const RequestReader reader_;
  // Bodies are read on a pool for their size, so that large requests cannot hold up small ones.
  TaskPool small_intake_;
  TaskPool medium_intake_;
  TaskPool large_intake_;
  TaskPool huge_intake_;
};

}  // namespace moesaic
