#include "server/api_call.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/http_sink.h"

namespace moesaic {

JsonView ApiCall::query() const {
  SortedJson parameters = SortedJson::object();
  for (std::string_view left = request.query; !left.empty();) {
    const std::string_view pair = left.substr(0, left.find('&'));
    const std::string_view name = pair.substr(0, pair.find('='));
    parameters[percent_decoded(name)] = percent_decoded(pair.substr(std::min(name.size() + 1, pair.size())));
    left.remove_prefix(std::min(pair.size() + 1, left.size()));
  }
  return JsonView::parse(to_text(Json(parameters)), "the query");
}

std::shared_ptr<const PreparedRequest> prepare_request(ApiCall& call, GenerateRequest request,
                                                       const Generator& generator) {
  request.arrived = call.request.arrived;
  request.tenant = call.tenant();
  std::shared_ptr<const PreparedRequest> prepared = generator.inputs().prepare(std::move(request));
  call.request.body_memory.resize(0);
  return prepared;
}

void start_generation(ApiCall& call, ProtocolRequest read, Generator& generator) {
  const std::shared_ptr<const PreparedRequest> prepared =
      prepare_request(call, std::move(read.request), generator);
  const std::shared_ptr<Generation> generation = generator.admit(
      prepared,
      std::make_shared<HttpSink>(prepared, std::move(read.make_encoder), call.error_shape, call.responder));
  call.responder->on_interruption([weak = std::weak_ptr(generation)](Interruption reason) {
    if (const auto open = weak.lock())
      reason == Interruption::Disconnect ? open->cancel() : open->shut_down();
  });
  generation->start();
}

}  // namespace moesaic
