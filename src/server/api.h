#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/threads/task_pool.h"
#include "generate/generator.h"
#include "server/api_call.h"
#include "server/http/api_keys.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"
#include "server/options.h"
#include "server/routes.h"

namespace moesaic {

// Decides who may call which route, and on which thread it is answered. The destructor waits for the requests
// that are being read.
class Api {
 public:
  // The references must outlive this object.
  Api(Generator& generator, const ServerOptions& options, ModelCard card, Metrics& metrics);

  // The handler must not outlive this object.
  HttpHandler handler();

 private:
  bool wants_body(HttpRequest& request) const;
  void handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder);
  HttpResponse refusal(const HttpRequest& request, int status, const std::string& reason) const;

  std::string_view path_of(const HttpRequest& request) const;
  ErrorShape error_shape_of(const HttpRequest& request) const;
  const HttpRequest::Access& access_of(HttpRequest& request) const;
  bool needs_no_api_key(const HttpRequest& request) const;
  const Routes::Route* find_route(const HttpRequest& request) const;
  HttpResponse reply_without_route(const HttpRequest& request) const;
  void serve_on_pool(const std::shared_ptr<ApiCall>& call, std::size_t bytes);
  static void serve(ApiCall& call);
  TaskPool& intake_for(std::size_t bytes);

  const ServerOptions& options_;
  const ApiKeys keys_;
  const ApiKeys metrics_keys_;
  Routes routes_;
  // A request is read on a pool for its size, so that large ones cannot hold up small ones. A pool may pass a
  // request on to one for larger requests, and so is drained before those.
  TaskPool huge_intake_;
  TaskPool large_intake_;
  TaskPool medium_intake_;
  TaskPool small_intake_;
};

}  // namespace moesaic
