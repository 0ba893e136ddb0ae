#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "generate/events.h"
#include "generate/prepared_request.h"

namespace moesaic {

class Generator;

// Describes requests for run_batch(), which calls these functions on its caller's thread.
struct RequestBatch {
  std::size_t size = 1;
  // Returns each request in turn, once there is room for it.
  std::function<std::shared_ptr<const PreparedRequest>(std::size_t index)> request;
  // Returns whether the batch is to go on.
  std::function<bool(std::size_t index, std::size_t choice, const ChoiceOutput& output)> on_output;
  // The last two functions are optional. `on_finished` follows a request's last output.
  std::function<void(std::size_t index)> on_finished;
  // Returns whether the batch is to go on. It is called about 20 times a second and no more, since it may
  // have to wait for Python's GIL.
  std::function<bool()> watch;
};

// Runs the requests together, a few thousand choices at a time, and returns once all have finished. If one
// fails, or a callback throws or says to stop, the rest are cancelled. A failure is thrown as a RequestError.
void run_batch(Generator& generator, const RequestBatch& batch);

// Runs one request of one choice, as run_batch() does.
void run_request(Generator& generator, const std::shared_ptr<const PreparedRequest>& request,
                 const std::function<bool(const ChoiceOutput&)>& on_output, std::function<bool()> watch = {});

}  // namespace moesaic
