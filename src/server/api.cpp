#include "server/api.h"

#include <algorithm>
#include <cctype>
#include <utility>
#include <vector>

#include "generate/event_sink.h"
#include "generate/request_error.h"
#include "server/api_error.h"
#include "server/http/cors.h"
#include "server/openai/tokenizer_routes.h"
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
    } catch (const ApiError& refusal) {
      responder.send(error_reply(refusal));
    } catch (const std::exception&) {
      const RequestError refusal = current_request_error();
      log_refusal(refusal);
      responder.send(error_reply(ApiError(refusal)));
    }
  } catch (const std::bad_alloc&) {
    responder.abort();
  }
}

std::optional<HttpResponse> describe_tokenizer(const TextModel& model, const ServerOptions& options) {
  if (!options.enable_tokenizer_info_endpoint) return std::nullopt;
  return tokenizer_info_reply(model);
}

// Sends a request's events to its HTTP client, in the encoding of any protocol.
class HttpSink final : public EventSink {
 public:
  HttpSink(std::shared_ptr<const PreparedRequest> request, ProtocolRequest::MakeEncoder make_encoder,
           std::shared_ptr<HttpResponder> responder)
      : request_(std::move(request)),
        make_encoder_(std::move(make_encoder)),
        responder_(std::move(responder)) {}

  // The encoder is made only here, once the request has been granted its memory.
  void open() override {
    encoder_ = make_encoder_(request_);
    if (!request_->reply_cost.is_streamed) return;
    responder_->open_stream("text/event-stream; charset=utf-8");
    stream_open_ = true;
  }

  void write(std::size_t choice, std::vector<ChoiceOutput> outputs) override {
    TextBlocks events;
    for (const ChoiceOutput& output : outputs) encoder_->add(choice, output, events);
    if (!events.empty()) responder_->write(events.take_joined());
  }

  void finish() override { ending_ = encoder_->finish(); }

  void close() override {
    if (stream_open_) return responder_->close_stream(ending_.take_joined());
    responder_->send({.more_body = ending_.take_blocks()});
  }

  void fail(const RequestError& error) override {
    if (stream_open_) return responder_->close_stream(encoder_->failure_events(error));
    responder_->send(error_reply(ApiError(error)));
  }

  void abort() noexcept override { responder_->abort(); }
  std::size_t held_bytes() const override { return encoder_->held_bytes(); }

 private:
  const std::shared_ptr<const PreparedRequest> request_;
  const ProtocolRequest::MakeEncoder make_encoder_;
  const std::shared_ptr<HttpResponder> responder_;
  std::unique_ptr<ReplyEncoder> encoder_;
  bool stream_open_ = false;
  TextBlocks ending_;
};

}  // namespace

struct Api::Route {
  std::string_view method;
  std::string_view path;
  void (Api::*serve)(Call&);
  // A route without a body only reads counters, and is answered on the I/O thread however busy the pools are.
  bool reads_body = false;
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

Api::Api(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics)
    : generator_(generator),
      model_(generator.inputs().model()),
      options_(options),
      card_(std::move(card)),
      metrics_(metrics),
      keys_(options.api_keys),
      metrics_keys_(options.metrics_api_keys),
      tokenizer_info_(describe_tokenizer(model_, options)),
      reader_(model_, options),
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

// The open routes are listed, so that a new route needs a key unless someone decides otherwise.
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
  if (const auto allowed_reply = cors_preflight(options_.cors, request))
    return responder->send(*allowed_reply);
  if (!options_.root_path.empty() && request.path == options_.root_path) {
    // The web page's relative addresses need the slash.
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

JsonView Api::read_body(HttpRequest& request) {
  check_media_type(request);
  JsonView body = reader_.parse(path_of(request), request.body);
  // The lease stays, for the copies that readers make of single fields.
  std::string().swap(request.body);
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

void Api::load(Call& call) { call.responder->send(load_reply(generator_.open_requests(), model_)); }

void Api::metrics(Call& call) {
  call.responder->send({.body = metrics_.text(),
                        .content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .logged = !is_web_ui_poll(call.request)});
}

void Api::expert_load(Call& call) {
  check_engine();
  HttpResponse reply = expert_load_reply(model_);
  reply.logged = !is_web_ui_poll(call.request);
  call.responder->send(reply);
}

void Api::tokenizer_info(Call& call) {
  if (!tokenizer_info_) throw ApiError(404, "this route needs --enable-tokenizer-info-endpoint");
  call.responder->send(*tokenizer_info_);
}

void Api::models(Call& call) { call.responder->send(models_reply(card_, model_.info().max_model_len)); }

// The tokenizer's routes free the request's memory before they answer, since the client may send its next
// request at once.
void Api::tokenize(Call& call) {
  std::string reply = [this](HttpRequest http) {
    return tokenize_reply(read_body(http), generator_.inputs(), options_);
  }(std::move(call.request));
  call.responder->send({.body = std::move(reply)});
}

void Api::detokenize(Call& call) {
  std::string reply = [this](HttpRequest http) {
    return detokenize_reply(read_body(http), model_, options_);
  }(std::move(call.request));
  call.responder->send({.body = std::move(reply)});
}

void Api::generate(Call& call, ReadRequest read) {
  // The cause may name a file, so /health, which needs no key, does not give it.
  if (const auto failure = model_.engine().failure()) throw ApiError(503, *failure);
  check_engine();
  HttpRequest http = std::move(call.request);  // The request's memory is freed before a refusal is sent.
  auto [request, make_encoder] = (reader_.*read)(read_body(http), http.header("X-Request-Id"));
  request.arrived = http.arrived;
  request.tenant = access_of(http).key;
  const std::shared_ptr<const PreparedRequest> prepared = generator_.inputs().prepare(std::move(request));
  http.body_memory.resize(0);

  const std::shared_ptr<Generation> generation = generator_.admit(
      prepared, std::make_shared<HttpSink>(prepared, std::move(make_encoder), call.responder));
  call.responder->on_interruption([weak = std::weak_ptr(generation)](Interruption reason) {
    if (const auto open = weak.lock())
      reason == Interruption::Disconnect ? open->cancel() : open->shut_down();
  });
  generation->start();
}

}  // namespace moesaic
