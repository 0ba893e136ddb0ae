#pragma once

#include <memory>
#include <optional>

#include "engine/task_pool.h"
#include "server/admission.h"
#include "server/api_keys.h"
#include "server/chat_prompt.h"
#include "server/field.h"
#include "server/http.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/plain_replies.h"
#include "server/request_reader.h"
#include "server/served_model.h"
#include "text/grammar/grammar_compiler.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

// The routes of docs/http-api.md. Destroying it waits for the open requests, so disconnect their clients
// first.
class Api {
 public:
  // The references must outlive this object.
  Api(ServedModel& model, const ServerOptions& options, ModelCard card, Metrics& metrics);

  // An HttpHandler.
  void handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder);

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpResponder> responder;
  };
  struct Route;
  struct Admitted;
  using GrammarGetter = decltype(&GrammarCompiler::compile);

  static std::span<const Route> routes();
  void route(Call call);
  Field read_body(const HttpRequest& request) const;
  void check_engine() const;

  void health(const Call& call);
  void version(const Call& call);
  void load(const Call& call);
  void metrics(const Call& call);
  void expert_load(const Call& call);
  void models(const Call& call);
  void tokenizer_info(const Call& call);
  void tokenize(const Call& call);
  void detokenize(const Call& call);
  void completions(const Call& call) { generate(Endpoint::Completions, call); }
  void chat_completions(const Call& call) { generate(Endpoint::Chat, call); }
  void generate(Endpoint endpoint, const Call& call);
  // Returns whether `get` gave one.
  bool take_grammar(GenerationRequest& request, GrammarGetter get) const;
  void start(Admitted admitted);

  ServedModel& model_;
  const ServerOptions& options_;
  const ModelCard card_;
  Metrics& metrics_;
  const ApiKeys keys_;
  const std::optional<HttpResponse> tokenizer_info_;
  const ReplyFormat format_;
  const ChatRenderer renderer_;
  const RequestReader reader_;
  const GrammarCompiler compiler_;
  Admission admission_;
  // Separate pools, so that long prompts cannot hold up the streams, nor new grammars the other requests.
  // Each feeds those above it, and so is drained before them.
  TaskPool output_;
  TaskPool grammars_;
  TaskPool intake_;
};

}  // namespace moesaic
