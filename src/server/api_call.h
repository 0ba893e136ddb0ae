#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/json_view.h"
#include "generate/generator.h"
#include "server/api_error.h"
#include "server/http/http.h"
#include "server/protocol.h"

namespace moesaic {

// A request that has passed the checks of access, on its way through its route.
struct ApiCall {
  std::optional<std::size_t> tenant() const { return request.access ? request.access->key : std::nullopt; }
  // Returns the query's parameters as an object of strings, which a lax view reads as any type.
  JsonView query() const;

  HttpRequest request;
  std::shared_ptr<HttpResponder> responder;
  ErrorShape error_shape = error_reply;
  std::string_view route;  // the path as the table of routes has it
  std::string path_id;     // the part of the path that the route's {id} stands for

  // A route that finds more work than the size of its body shows sets these, and returns. `rest` then runs on
  // the threads for requests that are larger by `more_bytes`.
  std::function<void(ApiCall&)> rest;
  std::size_t more_bytes = 0;
};

// Both functions throw an Error for a request that is refused.
std::shared_ptr<const PreparedRequest> prepare_request(ApiCall& call, GenerateRequest request,
                                                       const Generator& generator);
// Runs the request for as long as its client is there, and sends the reply.
void start_generation(ApiCall& call, ProtocolRequest read, Generator& generator);

}  // namespace moesaic
