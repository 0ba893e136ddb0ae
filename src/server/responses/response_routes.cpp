#include "server/responses/response_routes.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/log.h"
#include "server/openai/tokenizer_routes.h"
#include "server/responses/item_list.h"
#include "server/responses/response_run.h"
#include "server/responses/responses_reader.h"

namespace moesaic {
namespace {

void send_stored_body(const StoredResponse& response, HttpResponder& client) {
  if (response.run) return client.send({.body = response.run->body()});
  const MemoryLease memory(response.body->size());
  client.send({.body = *response.body});
}

}  // namespace

ResponseRoutes::ResponseRoutes(Generator& generator, const ServerOptions& options)
    : generator_(generator),
      options_(options),
      store_(std::make_shared<ResponseStore>(options.responses_store_bytes.value_or(0))) {}

ResponseRoutes::~ResponseRoutes() {
  try {
    for (const std::shared_ptr<ResponseRun>& run : store_->runs()) run->cancel();
  } catch (const std::exception& fault) {
    log::error("A background response could not be cancelled: {}", fault.what());
  }
}

void ResponseRoutes::create(ApiCall& call, JsonView body) {
  const TextModel& model = generator_.inputs().model();
  ResponsesRequest read =
      read_responses_request(JsonView(std::move(body)), finder_for(call), model, options_);
  const auto make_encoder = [options = read.options, &model](std::shared_ptr<const PreparedRequest> request) {
    return std::make_unique<ResponseEncoder>(std::move(request), options, model.tokenizer());
  };
  if (!read.options->store)
    return start_generation(call, {std::move(read.request), make_encoder}, generator_);

  const std::shared_ptr<const PreparedRequest> prepared =
      prepare_request(call, std::move(read.request), generator_);
  const auto run =
      std::make_shared<ResponseRun>(ResponseRun::Setup{prepared, read.options, model.tokenizer(), store_,
                                                       call.tenant(), std::move(read.input), call.responder});
  run->start(generator_.admit(prepared, run));
}

std::string ResponseRoutes::count_tokens(const ApiCall& call, const JsonView& body) const {
  const std::size_t count =
      count_chat_tokens(read_responses_chat(body, finder_for(call)), generator_.inputs(), options_);
  return to_text({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

void ResponseRoutes::retrieve(ApiCall& call) {
  const std::shared_ptr<const StoredResponse> response = named_response(call);
  const JsonView query = call.query();
  // The reply to a HEAD has no body, and so cannot be a stream.
  if (!query["stream"].boolean().value_or(false) || call.request.method == "HEAD")
    return send_stored_body(*response, *call.responder);

  const auto seen =
      static_cast<std::size_t>(std::int64_t{query["starting_after"].integer(-1).value_or(-1)} + 1);
  if (response->events) return replay_events(*response->events, call.responder, seen);
  if (!response->run || !response->run->keeps_events())
    query["stream"].reject(
        "needs a response that was created with `background` and `stream`, and whose events fit the store");
  response->run->follow(call.responder, seen);
}

void ResponseRoutes::list_input(ApiCall& call) {
  call.responder->send({.body = list_input_items(call.path_id, *named_response(call), call.query())});
}

void ResponseRoutes::cancel(ApiCall& call) {
  const std::shared_ptr<const StoredResponse> response = named_response(call);
  if (!(response->run ? response->run->cancel() : response->is_cancelled))
    reject_field("response_id", "names a response that has ended, and so cannot be cancelled");
  send_stored_body(*response, *call.responder);
}

void ResponseRoutes::remove(ApiCall& call) {
  if (const std::shared_ptr<ResponseRun> run = named_response(call)->run) run->cancel();
  store_->erase(call.tenant(), call.path_id);
  call.responder->send(
      {.body = to_text({{"id", call.path_id}, {"object", "response.deleted"}, {"deleted", true}})});
}

std::size_t ResponseRoutes::stored_bytes(const ApiCall& call, const JsonView& body) const {
  return stored_input_bytes(body, finder_for(call));
}

std::size_t ResponseRoutes::stored_bytes(const ApiCall& call) const {
  const std::shared_ptr<const StoredResponse> response = named_response(call);
  return response->input_bytes() + (response->body ? response->body->size() : 0) +
         (response->events ? response->events->size() : 0);
}

FindResponse ResponseRoutes::finder_for(const ApiCall& call) const {
  return [this, tenant = call.tenant()](std::string_view id) { return store_->find(tenant, id); };
}

// Another key's response gets the same answer as one that never existed.
std::shared_ptr<const StoredResponse> ResponseRoutes::named_response(const ApiCall& call) const {
  if (auto response = store_->find(call.tenant(), call.path_id)) return response;
  throw RequestError(RequestError::Kind::NotFound,
                     fmt::format("Response with id '{:.100}' not found.", call.path_id), "response_id");
}

}  // namespace moesaic
