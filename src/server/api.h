#pragma once

#include <memory>

#include "server/admission.h"
#include "server/field.h"
#include "server/generation_request.h"
#include "server/http.h"
#include "server/plain_replies.h"
#include "server/served_model.h"
#include "server/task_pool.h"

namespace moesaic {

// The routes of docs/http-api.md. Destroying it waits for the open requests, so disconnect their clients
// first.
class Api {
 public:
  Api(ServedModel& model, ModelCard card);

  // An HttpHandler.
  void handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder);

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpResponder> responder;
  };
  struct Route;

  static const Route* find_route(std::string_view path);
  void answer(const Route& route, const Call& call);
  Field read_body(const HttpRequest& request) const;
  void check_engine() const;

  void health(const Call& call);
  void version(const Call& call);
  void load(const Call& call);
  void models(const Call& call);
  void tokenize(const Call& call);
  void detokenize(const Call& call);
  void completions(const Call& call) { generate(Endpoint::Completions, call); }
  void chat_completions(const Call& call) { generate(Endpoint::Chat, call); }
  void generate(Endpoint endpoint, const Call& call);

  ServedModel& model_;
  const ModelCard card_;
  Admission admission_;
  // Two pools, so that tokenizing long prompts cannot hold up the streams. `intake_` feeds `output_`, and so
  // is drained first.
  TaskPool output_;
  TaskPool intake_;
};

}  // namespace moesaic
