#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/json_view.h"
#include "generate/generator.h"
#include "server/api_call.h"
#include "server/metrics/metrics.h"
#include "server/openai/plain_replies.h"
#include "server/openai/request_reader.h"
#include "server/options.h"
#include "server/responses/response_routes.h"

namespace moesaic {

// Answers the routes of openapi.json, once Api has let a request in.
class Routes {
 public:
  struct Route {
    // Returns what {id} stands for if the route has this path, and the empty string if it has no {id}.
    std::optional<std::string_view> match(std::string_view request_path) const;

    std::string_view method;
    std::string_view path;
    // Throws an Error for a request that it refuses.
    void (Routes::*serve)(ApiCall&);
    // A light route reads no body and only a few counters, so it is answered on the I/O thread however busy
    // the pools are. The others are charged to the memory budget.
    bool is_light = false;
  };

  // A path that fits several routes belongs to the first.
  static std::span<const Route> table();

  // The references must outlive this object.
  Routes(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics);

 private:
  // Parses the body, and frees its text.
  JsonView read_body(ApiCall& call) const;
  // Reads a body as read_body() does, if the engine can generate.
  JsonView read_body_to_generate(ApiCall& call) const;
  void check_engine() const;

  void completions(ApiCall& call);
  void chat_completions(ApiCall& call);
  void messages(ApiCall& call);
  void count_message_tokens(ApiCall& call);
  void create_response(ApiCall& call);
  void count_response_tokens(ApiCall& call);
  template <void (ResponseRoutes::*Serve)(ApiCall&)>
  void with_stored_response(ApiCall& call);
  void tokenize(ApiCall& call);
  void detokenize(ApiCall& call);
  void tokenizer_info(ApiCall& call);
  void models(ApiCall& call);
  void model(ApiCall& call);
  void reset_prefix_cache(ApiCall& call);
  void health(ApiCall& call);
  void version(ApiCall& call);
  void openapi(ApiCall& call);
  void load(ApiCall& call);
  void metrics(ApiCall& call);
  void expert_load(ApiCall& call);

  Generator& generator_;
  TextModel& model_;
  const ServerOptions& options_;
  const ModelCard card_;
  Metrics& metrics_;
  const std::optional<HttpResponse> tokenizer_info_;
  const RequestReader reader_;
  ResponseRoutes responses_;
};

// Says whether a request comes from a client of Anthropic's API.
inline bool has_anthropic_version(const HttpRequest& request) {
  return request.header("anthropic-version").has_value();
}

}  // namespace moesaic
