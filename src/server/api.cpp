#include "server/api.h"

#include <algorithm>
#include <cctype>

#include "core/log.h"
#include "server/chat_prompt.h"
#include "server/generation.h"
#include "server/limits.h"

namespace moesaic {
namespace {

// These threads sleep nearly always. There are several so that one large request does not delay the rest.
constexpr int kIntakeThreads = 8;
constexpr int kOutputThreads = 4;

// A web page can post a form to any host without asking it first, but not JSON.
void check_media_type(const HttpRequest& request) {
  const std::string_view header = request.header("Content-Type").value_or("application/json");
  std::string type(header.substr(0, header.find_first_of("; ")));
  for (char& c : type) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (type != "application/json") throw ApiError(415, "Content-Type must be application/json");
}

}  // namespace

struct Api::Route {
  std::string_view method;
  std::string_view path;
  void (Api::*serve)(const Call&);
};

const Api::Route* Api::find_route(std::string_view path) {
  static constexpr Route kRoutes[] = {
      {"POST", "/v1/chat/completions", &Api::chat_completions},
      {"POST", "/v1/completions", &Api::completions},
      {"POST", "/tokenize", &Api::tokenize},
      {"POST", "/detokenize", &Api::detokenize},
      {"GET", "/v1/models", &Api::models},
      {"GET", "/health", &Api::health},
      {"GET", "/load", &Api::load},
      {"GET", "/version", &Api::version},
  };
  const Route* const found = std::ranges::find(kRoutes, path, &Route::path);
  return found == std::end(kRoutes) ? nullptr : found;
}

Api::Api(ServedModel& model, ModelCard card)
    : model_(model),
      card_(std::move(card)),
      admission_(limits::kOpenChoices),
      output_(kOutputThreads),
      intake_(kIntakeThreads) {}

void Api::handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
  const Route* const route = find_route(request.path);
  if (!route) {
    return responder->send(
        error_reply(ApiError(404, fmt::format("there is no route {:.200}", request.path))));
  }
  if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
    HttpResponse refusal = error_reply(ApiError(405, fmt::format("{} takes {}", route->path, route->method)));
    refusal.headers.emplace_back("Allow", route->method);
    return responder->send(refusal);
  }

  // A GET only reads counters, and must be answered however busy the pools are.
  Call call{std::move(request), responder};
  if (route->method == "GET") return answer(*route, call);
  intake_.post([this, route, call = std::move(call)] {
    if (call.responder->connected()) answer(*route, call);
  });
}

void Api::answer(const Route& route, const Call& call) {
  try {
    (this->*route.serve)(call);
  } catch (const ApiError& refusal) {
    // Not the message, which may quote the prompt.
    log::info("{} refused with {}{}", route.path, refusal.status(),
              refusal.param().empty() ? "" : " for " + refusal.param());
    call.responder->send(error_reply(refusal));
  } catch (const Error& fault) {
    call.responder->send(error_reply(ApiError(400, fault.what())));
  } catch (const std::exception& fault) {
    log::error("{} failed: {}", route.path, fault.what());
    call.responder->send(error_reply(ApiError(500, fault.what())));
  }
}

Field Api::read_body(const HttpRequest& request) const {
  check_media_type(request);
  Field body = Field::parse(request.body, "the request body");
  const std::string name = body["model"].string().value_or("");
  if (!name.empty() && std::ranges::find(card_.names, name) == card_.names.end()) {
    throw ApiError(404, fmt::format("The model `{:.200}` does not exist.", name), "model");
  }
  return body;
}

void Api::check_engine() const {
  if (!model_.engine().healthy()) throw ApiError(503, "the engine has failed; see the server's log");
}

void Api::health(const Call& call) {
  check_engine();
  call.responder->send({});
}

void Api::version(const Call& call) { call.responder->send(version_reply()); }

void Api::load(const Call& call) {
  call.responder->send(load_reply(admission_.open_requests(), model_.engine().load()));
}

void Api::models(const Call& call) { call.responder->send(models_reply(card_, model_.info().max_model_len)); }

void Api::tokenize(const Call& call) {
  const Field body = read_body(call.request);
  const Tokenizer& tokenizer = model_.tokenizer();
  const bool with_pieces = body["return_token_strs"].boolean().value_or(false);
  const std::optional<bool> add_special_tokens = body["add_special_tokens"].boolean();
  if (body["messages"] && body["prompt"]) body["prompt"].reject("cannot be given together with `messages`");

  const std::vector<TokenId> tokens =
      body["messages"]
          ? encode_chat(tokenizer, render_chat(model_, body), add_special_tokens.value_or(false))
          : tokenizer.encode(*body["prompt"].required().string(), add_special_tokens.value_or(true));
  call.responder->send(tokenize_reply(tokens, with_pieces, tokenizer, model_.info().max_model_len));
}

void Api::detokenize(const Call& call) {
  const Field tokens = read_body(call.request)["tokens"].required();
  if (tokens.size() > limits::kPromptTokens) {
    tokens.reject(fmt::format("has more than {} ids", limits::kPromptTokens));
  }
  const int known_ids = std::max(model_.tokenizer().size(), model_.info().vocabulary_size);
  call.responder->send(detokenize_reply(model_.tokenizer().decode(tokens.token_ids(known_ids), false)));
}

void Api::generate(Endpoint endpoint, const Call& call) {
  check_engine();
  GenerationRequest request =
      read_generation_request(endpoint, read_body(call.request), call.request.header("X-Request-Id"), model_);
  Admission::Ticket ticket = admission_.admit(request.choice_count());
  std::make_shared<Generation>(std::move(request), model_, card_.names.front(), call.responder,
                               output_.make_strand(), std::move(ticket))
      ->start();
}

}  // namespace moesaic
