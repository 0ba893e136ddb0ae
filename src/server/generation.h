#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/admission.h"
#include "server/generation_request.h"
#include "server/http.h"
#include "server/reply_writer.h"
#include "server/task_pool.h"

namespace moesaic {

// Sees one request through: submits its choices to the engine, decodes their updates and sends the reply. All
// of that happens on `strand`. The engine's listeners own this object, so it lives until its last choice
// ends.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(GenerationRequest request, ServedModel& model, std::string model_name,
             std::shared_ptr<HttpResponder> responder, TaskPool::Strand strand, Admission::Ticket ticket);

  void start();

 private:
  struct Choice {
    std::optional<RequestId> running;
    std::optional<ChoiceDecoder> decoder;  // only while the choice yields tokens, as thousands may be waiting
  };

  // Runs `step` on the strand, unless the request has ended by then.
  void schedule(std::function<void()> step);
  void submit();
  void advance(std::size_t index, RequestUpdate update);
  void complete();
  void abandon(const ApiError& error);
  void end(std::string_view outcome);

  const TaskPool::Strand strand_;  // first, so that the pool's owner waits for the other members to go
  const GenerationRequest request_;
  ServedModel& model_;
  const std::shared_ptr<HttpResponder> responder_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Admission::Ticket ticket_;  // empty once the request has ended
  ReplyWriter writer_;
  std::vector<Choice> choices_;
  std::vector<ChoiceOutput> outputs_;  // gathered for a reply that is not streamed
  std::size_t unfinished_choices_;
  std::size_t generated_tokens_ = 0;
  bool stream_open_ = false;
};

}  // namespace moesaic
