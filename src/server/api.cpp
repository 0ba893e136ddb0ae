#include "server/api.h"

#include <algorithm>
#include <cctype>

#include "core/log.h"
#include "server/cors.h"
#include "server/generation.h"
#include "server/limits.h"
#include "server/page.h"
#include "server/random_id.h"
#include "server/request_log.h"

namespace moesaic {
namespace {

// These threads sleep nearly always. There are several so that one large request does not delay the rest.
constexpr int kIntakeThreads = 8;
constexpr int kGrammarThreads = 4;
constexpr int kOutputThreads = 4;

// A web page can post a form or untyped bytes to any host without asking it first, but not JSON.
void check_media_type(const HttpRequest& request) {
  const std::string_view header =
      request.header("Content-Type").value_or(request.header("Origin") ? "" : "application/json");
  std::string type(header.substr(0, header.find_first_of("; ")));
  for (char& c : type) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (type != "application/json") throw ApiError(415, "Content-Type must be application/json");
}

// Runs `work` if its client is still there, and sends what it throws as the reply.
void attempt(HttpResponder& responder, const std::function<void()>& work) {
  try {
    if (responder.connected()) work();
  } catch (const ApiError& refusal) {
    // Not the message, which may quote the prompt.
    if (!refusal.param().empty()) log::info("Refused a request for its `{}`", refusal.param());
    responder.send(error_reply(refusal));
  } catch (const Error& fault) {
    responder.send(error_reply(ApiError(400, fault.what())));
  } catch (const std::exception& fault) {
    log::error("A request failed: {:?}", std::string_view(fault.what()));
    responder.send(error_reply(ApiError(500, fault.what())));
  }
}

std::optional<HttpResponse> describe_tokenizer(const ServedModel& model, const ServerOptions& options) {
  if (!options.enable_tokenizer_info_endpoint) return std::nullopt;
  return tokenizer_info_reply(model);
}

}  // namespace

struct Api::Route {
  std::string_view method;
  std::string_view path;
  void (Api::*serve)(const Call&);
  // The others only read counters, and are answered on the I/O thread however busy the pools are.
  bool reads_body = false;
};

struct Api::Admitted {
  GenerationRequest request;
  std::shared_ptr<HttpResponder> responder;
  Admission::Ticket ticket;
};

std::span<const Api::Route> Api::routes() {
  static constexpr Route kRoutes[] = {
      {"POST", "/v1/chat/completions", &Api::chat_completions, true},
      {"POST", "/v1/completions", &Api::completions, true},
      {"POST", "/tokenize", &Api::tokenize, true},
      {"POST", "/detokenize", &Api::detokenize, true},
      {"GET", "/v1/models", &Api::models},
      {"GET", "/v1/expert_load", &Api::expert_load},
      {"GET", "/health", &Api::health},
      {"GET", "/ping", &Api::health},
      {"POST", "/ping", &Api::health},
      {"GET", "/load", &Api::load},
      {"GET", "/metrics", &Api::metrics},
      {"GET", "/tokenizer_info", &Api::tokenizer_info},
      {"GET", "/version", &Api::version},
  };
  return kRoutes;
}

Api::Api(ServedModel& model, const ServerOptions& options, ModelCard card, Metrics& metrics)
    : model_(model),
      options_(options),
      card_(std::move(card)),
      metrics_(metrics),
      keys_(options.api_keys),
      tokenizer_info_(describe_tokenizer(model, options)),
      format_(model.tokenizer(), options.reasoning_parser.value_or(""),
              options.tool_call_parser.value_or("")),
      renderer_(model, options),
      reader_(model, options, renderer_, format_),
      compiler_(model.tokenizer()),
      admission_(limits::kOpenChoices),
      output_(kOutputThreads),
      grammars_(kGrammarThreads),
      intake_(kIntakeThreads) {}

void Api::handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
  responder->add_headers(cors_headers(options_.cors, request));
  if (options_.enable_request_id_headers) {
    const auto given = request.header("X-Request-Id");
    responder->add_headers({{"X-Request-Id", given ? std::string(*given) : random_id()}});
  }
  if (const auto consent = cors_preflight(options_.cors, request)) return responder->send(*consent);
  if (!options_.root_path.empty() && request.path == options_.root_path) {
    // The page's relative addresses need the slash.
    return responder->send({.status = 307, .headers = {{"Location", request.path + '/'}}});
  }
  if (request.path.starts_with(options_.root_path + '/')) request.path.erase(0, options_.root_path.size());
  if (!keys_.admit(request)) return responder->send(unauthorized_reply());
  route({std::move(request), responder});
}

void Api::route(Call call) {
  const std::string_view method =
      call.request.method == "HEAD" ? "GET" : std::string_view(call.request.method);
  std::string allowed;
  for (const Route& candidate : routes()) {
    if (candidate.path != call.request.path) continue;
    if (candidate.method != method) {
      allowed.append(allowed.empty() ? "" : ", ").append(candidate.method);
      continue;
    }
    TaskPool::Task answer = [this, &candidate, call = std::move(call)] {
      attempt(*call.responder, [&] { (this->*candidate.serve)(call); });
    };
    return candidate.reads_body ? intake_.post(std::move(answer)) : answer();
  }

  if (const auto file = page_reply(call.request.path)) {
    if (method == "GET") return call.responder->send(*file);
    allowed = "GET";
  }
  if (allowed.empty()) {
    return call.responder->send(
        error_reply(ApiError(404, fmt::format("there is no route {:.200}", call.request.path))));
  }
  HttpResponse refusal = error_reply(ApiError(405, fmt::format("{} takes {}", call.request.path, allowed)));
  refusal.headers.emplace_back("Allow", allowed);
  call.responder->send(refusal);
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

void Api::load(const Call& call) { call.responder->send(load_reply(admission_.open_requests(), model_)); }

void Api::metrics(const Call& call) {
  call.responder->send({.body = metrics_.text(),
                        .content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .logged = !is_page_poll(call.request)});
}

void Api::expert_load(const Call& call) {
  check_engine();
  HttpResponse reply = expert_load_reply(model_.engine().expert_load());
  reply.logged = !is_page_poll(call.request);
  call.responder->send(reply);
}

void Api::tokenizer_info(const Call& call) {
  if (!tokenizer_info_) throw ApiError(404, "this route needs --enable-tokenizer-info-endpoint");
  call.responder->send(*tokenizer_info_);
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
          ? encode_chat(tokenizer, renderer_.render(body).text, add_special_tokens.value_or(false))
          : tokenizer.encode(*body["prompt"].required().string(), add_special_tokens.value_or(true));
  if (tokens.size() > limits::kPromptTokens) {
    body[body["messages"] ? "messages" : "prompt"].reject(
        fmt::format("has more than {} tokens", limits::kPromptTokens));
  }
  call.responder->send(tokenize_reply(tokens, with_pieces, tokenizer, model_.info().max_model_len));
}

void Api::detokenize(const Call& call) {
  const Field tokens = read_body(call.request)["tokens"].required();
  if (tokens.size() > limits::kPromptTokens) {
    tokens.reject(fmt::format("has more than {} ids", limits::kPromptTokens));
  }
  const Tokenizer& tokenizer = model_.tokenizer();
  const std::vector<TokenId> ids =
      tokens.token_ids(std::max(tokenizer.size(), model_.info().vocabulary_size));
  std::size_t bytes = 0;
  for (const TokenId id : ids) bytes += tokenizer.bytes(id).size();
  if (bytes > limits::kDetokenizedBytes) {
    tokens.reject(fmt::format("come to more than {} bytes", limits::kDetokenizedBytes));
  }
  call.responder->send(detokenize_reply(tokenizer.decode(ids, false)));
}

void Api::generate(Endpoint endpoint, const Call& call) {
  check_engine();
  Admitted admitted{reader_.read(endpoint, read_body(call.request), call.request), call.responder};
  admitted.ticket = admission_.admit(admitted.request.choice_count());
  if (options_.log_requests) log_request(admitted.request, model_.tokenizer(), options_.max_log_len);
  if (!admitted.request.grammar_spec || take_grammar(admitted.request, &GrammarCompiler::find)) {
    return start(std::move(admitted));
  }

  grammars_.post(
      [this, waiting = std::make_shared<Admitted>(std::move(admitted)), responder = call.responder] {
        attempt(*responder, [&] {
          take_grammar(waiting->request, &GrammarCompiler::compile);
          start(std::move(*waiting));
        });
      });
}

bool Api::take_grammar(GenerationRequest& request, GrammarGetter get) const {
  try {
    request.grammar = (compiler_.*get)(*request.grammar_spec);
    return request.grammar != nullptr;
  } catch (const Error& fault) {
    throw ApiError(400, fault.what(), top_level_field(request.grammar_spec->field));
  }
}

void Api::start(Admitted admitted) {
  const Generation::Context context{model_, card_.names.front(), format_, metrics_};
  std::make_shared<Generation>(std::move(admitted.request), context, std::move(admitted.responder),
                               output_.make_strand(), std::move(admitted.ticket))
      ->start();
}

}  // namespace moesaic
