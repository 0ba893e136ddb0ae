#include "server/api.h"

#include <algorithm>
#include <cctype>

#include "core/log.h"
#include "generate/generation.h"
#include "generate/limits.h"
#include "generate/random_id.h"
#include "generate/request_log.h"
#include "generate/request_memory.h"
#include "server/http/cors.h"
#include "server/web/web_ui.h"

namespace moesaic {
namespace {

// These threads sleep nearly always. There are several in a pool so that one request does not delay the rest,
// and few for huge bodies so that those cannot take the cores from the model.
constexpr int kPoolThreads = 4;
constexpr int kHugeIntakeThreads = 1;
constexpr std::size_t kMediumBodyBytes = 4 << 10;
constexpr std::size_t kLargeBodyBytes = 128 << 10;
constexpr std::size_t kHugeBodyBytes = 4 << 20;
constexpr std::size_t kLargeReplyBytes = 1 << 20;  // in what the request takes from the memory budget

// A web page can post a form or untyped bytes to any host without asking it first, but not JSON.
void check_media_type(const HttpRequest& request) {
  const std::string_view header =
      request.header("Content-Type").value_or(request.header("Origin") ? "" : "application/json");
  std::string type(header.substr(0, header.find_first_of("; ")));
  for (char& c : type) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (type != "application/json") throw ApiError(415, "Content-Type must be application/json");
}

// Runs `work` if its client is still there, and sends what it throws as the reply.
template <typename Work>
void attempt(HttpResponder& responder, const std::shared_ptr<MemoryAccount>& account, Work work) {
  try {
    try {
      const MemoryAccount::Scope scope(account);
      if (responder.connected()) work();
    } catch (const std::exception&) {
      const ApiError refusal = current_api_error();
      // The message of a refusal is not logged, since it may quote the prompt.
      if (!refusal.param().empty()) log::info("Refused a request for its `{}`", refusal.param());
      if (refusal.status() == 500) log::error("A request failed: {:?}", std::string_view(refusal.what()));
      responder.send(error_reply(refusal));
    }
  } catch (const std::bad_alloc&) {
    responder.abort();
  }
}

// Runs `work`, and turns its Error into a refusal of the grammar's field.
template <typename Work>
void blame_grammar(const GrammarSpec& spec, Work work) {
  try {
    work();
  } catch (const Error& fault) {
    // The message names a format that stands beside tools if that is the part at fault.
    const std::string_view message = fault.what();
    const bool is_format =
        spec.alternative && message.find(spec.alternative->field) != std::string_view::npos;
    throw ApiError(400, fault.what(), top_level_field(is_format ? spec.alternative->field : spec.field));
  }
}

std::optional<HttpResponse> describe_tokenizer(const TextModel& model, const ServerOptions& options) {
  if (!options.enable_tokenizer_info_endpoint) return std::nullopt;
  return tokenizer_info_reply(model);
}

}  // namespace

struct Api::Route {
  std::string_view method;
  std::string_view path;
  void (Api::*serve)(Call&);
  // The others only read counters, and are answered on the I/O thread however busy the pools are.
  bool reads_body = false;
};

struct Api::Accepted {
  GenerationRequest request;
  std::shared_ptr<HttpResponder> responder;
  Generation::Admitted admitted;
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

Api::Api(TextModel& model, const ServerOptions& options, ModelCard card, Metrics& metrics)
    : model_(model),
      options_(options),
      card_(std::move(card)),
      metrics_(metrics),
      keys_(options.api_keys),
      metrics_keys_(options.metrics_api_keys),
      tokenizer_info_(describe_tokenizer(model, options)),
      format_(model.tokenizer(), options.reasoning_parser.value_or(""),
              options.tool_call_parser.value_or("")),
      renderer_(model, options),
      reader_(model, options, renderer_, format_),
      compiler_(model.tokenizer()),
      admission_(options),
      small_output_(kPoolThreads),
      large_output_(kPoolThreads, TaskPool::Priority::Lowest),
      grammars_([this](const GrammarSource& source) { return compiler_.compile(source); }),
      small_intake_(kPoolThreads),
      medium_intake_(kPoolThreads, TaskPool::Priority::Lowest),
      large_intake_(kPoolThreads, TaskPool::Priority::Lowest),
      huge_intake_(kHugeIntakeThreads, TaskPool::Priority::Lowest) {}

std::string_view Api::path_of(const HttpRequest& request) const {
  const std::string_view path = request.path;
  return path.starts_with(options_.root_path + '/') ? path.substr(options_.root_path.size()) : path;
}

const HttpRequest::Access& Api::access_of(HttpRequest& request) const {
  if (!request.access) {
    const std::optional<std::size_t> key = keys_.find(request);
    request.access = {key || needs_no_api_key(request), key};
  }
  return *request.access;
}

// It lists what is open, so that a new route needs a key unless someone decides otherwise.
bool Api::needs_no_api_key(const HttpRequest& request) const {
  const std::string_view path = path_of(request);
  if (path == "/health" || path == "/ping" || is_web_ui_path(path)) return true;
  if (path != "/metrics") return keys_.empty();
  return options_.public_metrics || metrics_keys_.find(request) || (keys_.empty() && metrics_keys_.empty());
}

const Api::Route* Api::find_route(const HttpRequest& request) const {
  const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const std::string_view path = path_of(request);
  const auto found = std::ranges::find_if(
      routes(), [&](const Route& route) { return route.path == path && route.method == method; });
  return found == routes().end() ? nullptr : &*found;
}

bool Api::wants_body(HttpRequest& request) const {
  const Route* const found = find_route(request);
  return found != nullptr && found->reads_body && access_of(request).authorized &&
         !refuse_foreign_origin(options_, request);
}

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
  if (const auto refusal = refuse_foreign_origin(options_, request)) return responder->send(*refusal);
  if (!access_of(request).authorized) return responder->send(unauthorized_reply());
  route({std::move(request), responder});
}

void Api::route(Call call) {
  if (const Route* const found = find_route(call.request)) {
    const auto answer = [this, found](Call& routed) {
      attempt(*routed.responder, routed.request.account, [&] { (this->*found->serve)(routed); });
    };
    if (!found->reads_body) return answer(call);
    TaskPool& intake = intake_for(call.request);
    return intake.post([answer, waiting = std::make_shared<Call>(std::move(call))] { answer(*waiting); });
  }

  const std::string_view path = path_of(call.request);
  std::string allowed;
  for (const Route& candidate : routes()) {
    if (candidate.path == path) allowed.append(allowed.empty() ? "" : ", ").append(candidate.method);
  }
  if (const auto file = web_ui_reply(path)) {
    if (call.request.method == "GET" || call.request.method == "HEAD") return call.responder->send(*file);
    allowed = "GET";
  }
  if (allowed.empty())
    return call.responder->send(error_reply(ApiError(404, fmt::format("there is no route {:.200}", path))));
  HttpResponse refusal = error_reply(ApiError(405, fmt::format("{} takes {}", path, allowed)));
  refusal.headers.emplace_back("Allow", allowed);
  call.responder->send(refusal);
}

TaskPool& Api::intake_for(const HttpRequest& request) {
  if (request.body.size() > kHugeBodyBytes) return huge_intake_;
  if (request.body.size() > kLargeBodyBytes) return large_intake_;
  return request.body.size() > kMediumBodyBytes ? medium_intake_ : small_intake_;
}

Field Api::read_body(HttpRequest& request) {
  check_media_type(request);
  Field body = Field::parse(request.body, "the request body");
  // The lease stays, for the copies that readers make of single fields.
  std::string().swap(request.body);
  unknown_fields_.report(path_of(request), body);
  const std::string name = body["model"].string().value_or("");
  if (!name.empty() && std::ranges::find(card_.names, name) == card_.names.end()) {
    throw ApiError(404, fmt::format("The model `{:.200}` does not exist.", name), "model");
  }
  return body;
}

void Api::check_engine() const {
  if (!model_.engine().healthy()) throw ApiError(503, "the engine has failed; see the server's log");
}

void Api::health(Call& call) {
  check_engine();
  call.responder->send({});
}

void Api::version(Call& call) { call.responder->send(version_reply()); }

void Api::load(Call& call) { call.responder->send(load_reply(admission_.open_requests(), model_)); }

void Api::metrics(Call& call) {
  call.responder->send({.body = metrics_.text(),
                        .content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .logged = !is_web_ui_poll(call.request)});
}

void Api::expert_load(Call& call) {
  check_engine();
  HttpResponse reply = expert_load_reply(model_.engine().expert_load());
  reply.logged = !is_web_ui_poll(call.request);
  call.responder->send(reply);
}

void Api::tokenizer_info(Call& call) {
  if (!tokenizer_info_) throw ApiError(404, "this route needs --enable-tokenizer-info-endpoint");
  call.responder->send(*tokenizer_info_);
}

void Api::models(Call& call) { call.responder->send(models_reply(card_, model_.info().max_model_len)); }

std::size_t Api::max_tokenize_tokens() const {
  return std::min(options_.max_tokenize_tokens.value_or(SIZE_MAX), limits::kPromptTokens);
}

void Api::tokenize(Call& call) {
  HttpResponse reply = tokenized(std::move(call.request));
  call.responder->send(std::move(reply));
}

void Api::detokenize(Call& call) {
  HttpResponse reply = detokenized(std::move(call.request));
  call.responder->send(std::move(reply));
}

HttpResponse Api::tokenized(HttpRequest request) {
  const Field body = read_body(request);
  const Tokenizer& tokenizer = model_.tokenizer();
  const bool with_pieces = body["return_token_strs"].boolean().value_or(false);
  const std::optional<bool> add_special_tokens = body["add_special_tokens"].boolean();
  if (body["messages"] && body["prompt"]) body["prompt"].reject("cannot be given together with `messages`");

  const std::size_t limit = max_tokenize_tokens();
  const bool is_chat = static_cast<bool>(body["messages"]);
  const auto [text, breaker] =
      is_chat ? renderer_.render(body).prompt : PromptText{*body["prompt"].required().string()};
  MemoryLease memory(text.size());
  const std::vector<TokenId> tokens =
      encode_prompt(tokenizer, text, prompt_frame(add_special_tokens, is_chat), limit, breaker);
  if (tokens.size() > limit)
    body[is_chat ? "messages" : "prompt"].reject(fmt::format("has more than {} tokens", limit));
  memory.add(sizeof(TokenId) * tokens.capacity());
  return tokenize_reply(tokens, with_pieces, tokenizer, model_.info().max_model_len);
}

HttpResponse Api::detokenized(HttpRequest request) {
  const Field tokens = read_body(request)["tokens"].required();
  if (tokens.size() > max_tokenize_tokens())
    tokens.reject(fmt::format("has more than {} ids", max_tokenize_tokens()));
  const Tokenizer& tokenizer = model_.tokenizer();
  const std::vector<TokenId> ids =
      tokens.token_ids(std::max(tokenizer.size(), model_.info().vocabulary_size));
  std::size_t bytes = 0;
  for (const TokenId id : ids) bytes += tokenizer.bytes(id).size();
  if (bytes > limits::kDetokenizedBytes) {
    tokens.reject(fmt::format("come to more than {} bytes", limits::kDetokenizedBytes));
  }
  // A byte that is no character becomes three.
  const MemoryLease memory(3 * bytes);
  return detokenize_reply(tokenizer.decode(ids, false));
}

void Api::generate(Endpoint endpoint, Call& call) {
  // The cause may name a file, so /health, which needs no key, does not give it.
  if (const auto failure = model_.engine().failure()) throw ApiError(503, *failure);
  check_engine();
  HttpRequest http = std::move(call.request);  // Its memory is freed before a refusal is sent.
  Accepted accepted{reader_.read(endpoint, read_body(http), http), call.responder};
  http.body_memory.resize(0);
  GenerationRequest& request = accepted.request;
  accepted.admitted = {
      .ticket = admission_.admit(request.choice_count(), request.prompt_tokens() * request.samples),
      .account = http.account,
      .memory = MemoryLease(request_memory::of_choices(request) + request_memory::of_reply(request))};
  if (request.choice_count() > 1) request.common.group = ++last_group_;
  // A hit in the prefix cache shows in the time and the usage, and would confirm a guess at another's prompt.
  if (const auto key = access_of(http).key) request.common.cache_salt.insert(0, fmt::format("{}:", *key));
  if (options_.log_requests) log_request(request, model_.tokenizer(), options_.max_log_len);
  if (const auto& spec = request.grammar_spec) {
    GrammarSource source;
    blame_grammar(*spec, [&] { source = grammar_source(*spec); });
    request.grammar = compiler_.find(source);
    if (!request.grammar) return compile_and_start(std::move(accepted), std::move(source));
  }
  start(std::move(accepted));
}

void Api::compile_and_start(Accepted accepted, GrammarSource source) {
  const std::shared_ptr<const GrammarSpec> spec = accepted.request.grammar_spec;
  const std::shared_ptr<HttpResponder> responder = accepted.responder;
  const auto done = [this, spec, responder, waiting = std::make_shared<Accepted>(std::move(accepted))](
                        std::shared_ptr<const Grammar> grammar, const std::exception_ptr& fault) {
    attempt(*responder, waiting->admitted.account, [&] {
      if (fault) blame_grammar(*spec, [&] { std::rethrow_exception(fault); });
      waiting->request.grammar = std::move(grammar);
      start(std::move(*waiting));
    });
  };
  grammars_.add(std::move(source), {[responder] { return responder->connected(); }, done});
}

void Api::start(Accepted accepted) {
  const Generation::Context context{model_, card_.names.front(), format_, metrics_};
  // The estimate of a stream leaves out its events, which grow with the choices.
  constexpr std::size_t kManyChoices = 16;
  const bool large =
      accepted.admitted.memory.bytes() > kLargeReplyBytes || accepted.request.choice_count() >= kManyChoices;
  std::make_shared<Generation>(std::move(accepted.request), context, std::move(accepted.responder),
                               (large ? large_output_ : small_output_).make_strand(),
                               std::move(accepted.admitted))
      ->start();
}

}  // namespace moesaic
