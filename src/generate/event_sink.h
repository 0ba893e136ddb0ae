#pragma once

#include <cstddef>
#include <vector>

#include "generate/events.h"
#include "generate/request_error.h"

namespace moesaic {

// Takes one request's events. The calls never overlap, and must not block. Their order is:
//
//   open write* finish close
//
// fail() takes the place of the rest at any point, also if one of these has thrown. So does cancelled(),
// after Generation::cancel().
class EventSink {
 public:
  virtual ~EventSink() = default;

  // The engine has accepted every choice, so the request can no longer be refused.
  virtual void open() {}
  // One step has added these outputs to a choice.
  virtual void write(std::size_t choice, std::vector<ChoiceOutput> outputs) = 0;
  // Every choice has finished. The request still holds its memory, so this is where to build a whole reply.
  virtual void finish() {}
  // The request has given back its memory and its place in the queue, so its client may now be told.
  virtual void close() = 0;
  virtual void fail(const RequestError& error) = 0;
  virtual void cancelled() {}
  // There is not even the memory to call fail(). Only this call may come from any thread, and at any time.
  virtual void abort() noexcept = 0;

  // Returns the bytes that the sink has kept of the outputs, which are charged to the request.
  virtual std::size_t held_bytes() const { return 0; }
};

}  // namespace moesaic
