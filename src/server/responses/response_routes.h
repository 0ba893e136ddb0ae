#pragma once

#include <cstddef>
#include <memory>

#include "core/json_view.h"
#include "generate/generator.h"
#include "server/api_call.h"
#include "server/options.h"
#include "server/responses/input_items.h"
#include "server/responses/response_store.h"

namespace moesaic {

// Serves the routes under /v1/responses. Its methods throw an Error for a request that they refuse. The
// destructor cancels the responses that are running in the background.
class ResponseRoutes {
 public:
  // The arguments must outlive this object.
  ResponseRoutes(Generator& generator, const ServerOptions& options);
  ~ResponseRoutes();
  ResponseRoutes(const ResponseRoutes&) = delete;
  ResponseRoutes& operator=(const ResponseRoutes&) = delete;

  // These say how much stored text a request will read, by its body or by the response in its path.
  std::size_t stored_bytes(const ApiCall& call, const JsonView& body) const;
  std::size_t stored_bytes(const ApiCall& call) const;

  void create(ApiCall& call, JsonView body);
  // Returns the reply's JSON.
  std::string count_tokens(const ApiCall& call, const JsonView& body) const;
  void retrieve(ApiCall& call);
  void list_input(ApiCall& call);
  void cancel(ApiCall& call);
  void remove(ApiCall& call);

 private:
  FindResponse finder_for(const ApiCall& call) const;
  std::shared_ptr<const StoredResponse> named_response(const ApiCall& call) const;

  Generator& generator_;
  const ServerOptions& options_;
  const std::shared_ptr<ResponseStore> store_;
};

}  // namespace moesaic
