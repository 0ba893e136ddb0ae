#include "server/routes.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/log.h"
#include "server/anthropic/message_blocks.h"
#include "server/anthropic/messages_reader.h"
#include "server/openai/tokenizer_routes.h"
#include "server/openapi.h"
#include "server/web/web_ui.h"

namespace moesaic {
namespace {

// A web page can post a form or untyped bytes to any host without asking it first, but not JSON.
void check_media_type(const HttpRequest& request) {
  const std::string_view header =
      request.header("Content-Type").value_or(request.header("Origin") ? "" : "application/json");
  if (!equal_ignoring_case(header.substr(0, header.find_first_of("; ")), "application/json"))
    throw ApiError(415, "Content-Type must be application/json");
}

// The request's memory is freed first, since the client may send its next request at once. For the same
// reason the caller must have let go of the parsed body.
void answer(ApiCall& call, std::string json) {
  call.request.body_memory.resize(0);
  call.responder->send({.body = std::move(json)});
}

std::optional<HttpResponse> describe_tokenizer(const TextModel& model, const ServerOptions& options) {
  if (!options.enable_tokenizer_info_endpoint) return std::nullopt;
  return tokenizer_info_reply(model);
}

}  // namespace

std::span<const Routes::Route> Routes::table() {
  static constexpr Route kRoutes[] = {
      {"POST", "/v1/chat/completions", &Routes::chat_completions},
      {"POST", "/v1/completions", &Routes::completions},
      {"POST", "/v1/messages", &Routes::messages},
      {"POST", "/v1/messages/count_tokens", &Routes::count_message_tokens},
      {"POST", "/v1/responses", &Routes::create_response},
      {"POST", "/v1/responses/input_tokens", &Routes::count_response_tokens},
      {"POST", "/v1/responses/{id}/cancel", &Routes::with_stored_response<&ResponseRoutes::cancel>},
      {"GET", "/v1/responses/{id}/input_items", &Routes::with_stored_response<&ResponseRoutes::list_input>},
      {"GET", "/v1/responses/{id}", &Routes::with_stored_response<&ResponseRoutes::retrieve>},
      {"DELETE", "/v1/responses/{id}", &Routes::with_stored_response<&ResponseRoutes::remove>},
      {"POST", "/tokenize", &Routes::tokenize},
      {"POST", "/detokenize", &Routes::detokenize},
      {"POST", "/reset_prefix_cache", &Routes::reset_prefix_cache},
      {"GET", "/v1/models", &Routes::models, true},
      {"GET", "/v1/models/{id}", &Routes::model, true},
      {"GET", "/v1/expert_load", &Routes::expert_load, true},
      {"GET", "/health", &Routes::health, true},
      {"GET", "/ping", &Routes::health, true},
      {"POST", "/ping", &Routes::health, true},
      {"GET", "/load", &Routes::load, true},
      {"GET", "/metrics", &Routes::metrics, true},
      {"GET", "/tokenizer_info", &Routes::tokenizer_info, true},
      {"GET", "/version", &Routes::version, true},
      {"GET", "/openapi.json", &Routes::openapi, true},
  };
  return kRoutes;
}

// An id may have slashes in it, as the name of a model does.
std::optional<std::string_view> Routes::Route::match(std::string_view request_path) const {
  constexpr std::string_view kId = "{id}";
  const std::size_t start = path.find(kId);
  if (start == path.npos) return path == request_path ? std::optional<std::string_view>("") : std::nullopt;
  const std::string_view after = path.substr(start + kId.size());
  if (request_path.size() <= start + after.size() || !request_path.starts_with(path.substr(0, start)) ||
      !request_path.ends_with(after))
    return std::nullopt;
  return request_path.substr(start, request_path.size() - start - after.size());
}

Routes::Routes(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics)
    : generator_(generator),
      model_(generator.model()),
      options_(options),
      card_(std::move(card)),
      metrics_(metrics),
      tokenizer_info_(describe_tokenizer(model_, options)),
      reader_(model_, options),
      responses_(generator, options) {}

JsonView Routes::read_body(ApiCall& call) const {
  check_media_type(call.request);
  JsonView body = reader_.parse(call.route, call.request.body);
  // The lease stays, for the copies that readers make of single fields.
  std::string().swap(call.request.body);
  return body;
}

JsonView Routes::read_body_to_generate(ApiCall& call) const {
  // The cause may name a file, so /health, which needs no key, does not give it.
  if (const auto failure = model_.engine().failure()) throw ApiError(503, *failure);
  check_engine();
  return read_body(call);
}

void Routes::check_engine() const {
  if (!model_.engine().healthy()) throw ApiError(503, "the engine has failed; see the server's log");
}

// In the next three routes, the body is freed before the prompt is rendered.
void Routes::completions(ApiCall& call) {
  ProtocolRequest read =
      reader_.read_completion(read_body_to_generate(call), call.request.header("X-Request-Id"));
  start_generation(call, std::move(read), generator_);
}

void Routes::chat_completions(ApiCall& call) {
  ProtocolRequest read = reader_.read_chat(read_body_to_generate(call), call.request.header("X-Request-Id"));
  start_generation(call, std::move(read), generator_);
}

void Routes::messages(ApiCall& call) {
  ProtocolRequest read = read_messages_request(read_body_to_generate(call),
                                               call.request.header("X-Request-Id"), model_, options_);
  start_generation(call, std::move(read), generator_);
}

void Routes::count_message_tokens(ApiCall& call) {
  const std::size_t count =
      count_chat_tokens(read_anthropic_chat(read_body(call)), generator_.inputs(), options_);
  answer(call, to_text({{"input_tokens", count}}));
}

void Routes::create_response(ApiCall& call) {
  JsonView body = read_body_to_generate(call);
  call.more_bytes = responses_.stored_bytes(call, body);
  call.rest = [this, body = std::move(body)](ApiCall& moved) mutable {
    responses_.create(moved, std::move(body));
  };
}

void Routes::count_response_tokens(ApiCall& call) {
  JsonView body = read_body(call);
  call.more_bytes = responses_.stored_bytes(call, body);
  call.rest = [this, body = std::move(body)](ApiCall& moved) mutable {
    std::string json = responses_.count_tokens(moved, JsonView(std::move(body)));
    answer(moved, std::move(json));
  };
}

template <void (ResponseRoutes::*Serve)(ApiCall&)>
void Routes::with_stored_response(ApiCall& call) {
  call.more_bytes = responses_.stored_bytes(call);
  call.rest = [this](ApiCall& moved) { (responses_.*Serve)(moved); };
}

void Routes::tokenize(ApiCall& call) {
  std::string json = tokenize_reply(read_body(call), generator_.inputs(), options_);
  answer(call, std::move(json));
}

void Routes::detokenize(ApiCall& call) {
  std::string json = detokenize_reply(read_body(call), model_, options_);
  answer(call, std::move(json));
}

void Routes::tokenizer_info(ApiCall& call) {
  if (!tokenizer_info_) throw ApiError(404, "this route needs --enable-tokenizer-info-endpoint");
  call.responder->send(*tokenizer_info_);
}

void Routes::models(ApiCall& call) {
  call.responder->send(models_reply(card_, has_anthropic_version(call.request)));
}

void Routes::model(ApiCall& call) {
  check_model_name(call.path_id, options_);
  call.responder->send(model_reply(card_, call.path_id, has_anthropic_version(call.request)));
}

void Routes::reset_prefix_cache(ApiCall& call) {
  if (call.request.header("Origin")) check_media_type(call.request);
  check_engine();
  log::info("Resetting the prefix cache");
  model_.engine().reset_prefix_cache([responder = call.responder](bool done) {
    try {
      responder->send({.body = to_text({{"success", done}})});
    } catch (const std::bad_alloc&) {
      responder->abort();
    }
  });
}

void Routes::health(ApiCall& call) {
  check_engine();
  call.responder->send({});
}

void Routes::version(ApiCall& call) { call.responder->send(version_reply()); }

void Routes::openapi(ApiCall& call) {
  if (!options_.serves_openapi) throw ApiError(404, "this route is turned off by --disable-fastapi-docs");
  call.responder->send({.body = std::string(openapi_text())});
}

void Routes::load(ApiCall& call) { call.responder->send(load_reply(generator_.open_requests(), model_)); }

void Routes::metrics(ApiCall& call) {
  call.responder->send({.body = metrics_.text(),
                        .content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .logged = !is_web_ui_poll(call.request)});
}

void Routes::expert_load(ApiCall& call) {
  check_engine();
  HttpResponse reply = expert_load_reply(model_);
  reply.logged = !is_web_ui_poll(call.request);
  call.responder->send(reply);
}

}  // namespace moesaic
