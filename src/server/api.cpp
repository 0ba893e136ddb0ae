#include "server/api.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "generate/request_error.h"
#include "server/anthropic/anthropic_error.h"
#include "server/api_error.h"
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

}  // namespace

Api::Api(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics)
    : options_(options),
      keys_(options.api_keys),
      metrics_keys_(options.metrics_api_keys),
      routes_(generator, options, std::move(card), metrics),
      huge_intake_(kHugeIntakeThreads, TaskPool::Priority::Lowest),
      large_intake_(kPoolThreads, TaskPool::Priority::Lowest),
      medium_intake_(kPoolThreads, TaskPool::Priority::Lowest),
      small_intake_(kPoolThreads) {}

HttpHandler Api::handler() {
  return {.wants_body = std::bind_front(&Api::wants_body, this),
          .handle = std::bind_front(&Api::handle, this),
          .refusal = std::bind_front(&Api::refusal, this)};
}

ErrorShape Api::error_shape_of(const HttpRequest& request) const {
  const bool is_anthropic = path_of(request).starts_with("/v1/messages") || has_anthropic_version(request);
  return is_anthropic ? anthropic_error_reply : error_reply;
}

HttpResponse Api::refusal(const HttpRequest& request, int status, const std::string& reason) const {
  return error_shape_of(request)(ApiError(status, reason));
}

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

const Routes::Route* Api::find_route(const HttpRequest& request) const {
  const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const std::string_view path = path_of(request);
  const auto found = std::ranges::find_if(Routes::table(), [&](const Routes::Route& route) {
    return route.method == method && route.match(path);
  });
  return found == Routes::table().end() ? nullptr : &*found;
}

bool Api::wants_body(HttpRequest& request) const {
  const Routes::Route* const route = find_route(request);
  return route != nullptr && !route->is_light && access_of(request).authorized &&
         !is_foreign_origin(options_, request);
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
  if (is_foreign_origin(options_, request)) {
    return responder->send(
        refusal(request, 403, "this origin may not use a server that has no key; see --allowed-origins"));
  }
  if (!access_of(request).authorized)
    return responder->send(refusal(request, 401, "the API key is missing or wrong"));

  const Routes::Route* const route = find_route(request);
  if (route == nullptr) return responder->send(reply_without_route(request));
  const auto call = std::make_shared<ApiCall>();
  call->responder = responder;
  call->error_shape = error_shape_of(request);
  call->route = route->path;
  call->path_id = percent_decoded(route->match(path_of(request)).value_or(""));
  call->request = std::move(request);
  call->rest = [this, route](ApiCall& routed) { (routes_.*route->serve)(routed); };
  route->is_light ? serve(*call) : serve_on_pool(call, call->request.body.size());
}

void Api::serve_on_pool(const std::shared_ptr<ApiCall>& call, std::size_t bytes) {
  intake_for(bytes).post([this, call, bytes] {
    serve(*call);
    if (!call->rest) return;
    const std::size_t total = bytes + call->more_bytes;
    if (&intake_for(total) == &intake_for(bytes)) return serve(*call);
    try {
      serve_on_pool(call, total);
    } catch (const std::bad_alloc&) {
      call->responder->abort();
    }
  });
}

// Runs the rest of the call if its client is still there, and sends what that throws as the reply.
void Api::serve(ApiCall& call) {
  const auto refuse = [&](const ApiError& error) {
    call.request = {};  // The request's memory is freed before the client hears of it.
    call.responder->send(call.error_shape(error));
  };
  try {
    try {
      const MemoryAccount::Scope scope(call.request.account);
      const std::function<void(ApiCall&)> work = std::exchange(call.rest, nullptr);
      if (call.responder->connected()) work(call);
    } catch (const ApiError& error) {
      refuse(error);
    } catch (const std::exception&) {
      const RequestError error = current_request_error();
      log_refusal(error);
      refuse(ApiError(error));
    }
  } catch (const std::bad_alloc&) {
    call.responder->abort();
  }
}

HttpResponse Api::reply_without_route(const HttpRequest& request) const {
  const std::string_view path = path_of(request);
  std::vector<std::string_view> methods;
  for (const Routes::Route& route : Routes::table()) {
    // A path that only fits an {id} is more likely a route that is not served, such as /v1/responses/compact.
    if (route.path == path) methods.push_back(route.method);
  }
  if (auto file = web_ui_reply(path)) {
    if (request.method == "GET" || request.method == "HEAD") return std::move(*file);
    methods = {"GET"};
  }
  if (methods.empty())
    return refusal(request, 404, fmt::format("there is no route {:.20} {:.200}", request.method, path));
  const std::string allowed = fmt::format("{}", fmt::join(methods, ", "));
  HttpResponse reply = refusal(request, 405, fmt::format("{:.200} takes {}", path, allowed));
  reply.headers.emplace_back("Allow", allowed);
  return reply;
}

TaskPool& Api::intake_for(std::size_t bytes) {
  if (bytes > kHugeBodyBytes) return huge_intake_;
  if (bytes > kLargeBodyBytes) return large_intake_;
  return bytes > kMediumBodyBytes ? medium_intake_ : small_intake_;
}

}  // namespace moesaic
