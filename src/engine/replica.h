#pragma once

#include "cluster/engine_client.h"

namespace moesaic {

// A data-parallel rank, on this node or another. Its methods are those of EngineClient, for requests that
// have been checked and seeded. They return at once, and never call a listener themselves.
class Replica {
 public:
  virtual ~Replica() = default;

  virtual RequestId submit(Request request, EngineClient::Listener listener) = 0;
  virtual void cancel(RequestId id) = 0;
  virtual EngineClient::Load load() const = 0;
};

}  // namespace moesaic
