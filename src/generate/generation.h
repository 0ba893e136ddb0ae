#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/log.h"
#include "core/threads/task_pool.h"
#include "generate/admission.h"
#include "generate/generation_request.h"
#include "generate/text_model.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"
#include "server/openai/reply_writer.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

// Sees one request through: submits its choices to the engine, decodes their updates and sends the reply. All
// of that happens on `strand`. The engine's listeners own this object, so it lives until its last choice
// ends.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // What all generations share. It must outlive them.
  struct Context {
    TextModel& model;
    const std::string& model_name;
    const ReplyFormat& format;
    Metrics& metrics;
  };

  // What a request holds from when it is accepted until it ends.
  struct Admitted {
    std::unique_ptr<Admission::Ticket> ticket;
    std::shared_ptr<MemoryAccount> account;
    MemoryLease memory;  // request_memory::of_choices() and of_reply()
  };

  Generation(GenerationRequest request, const Context& context, std::shared_ptr<HttpResponder> responder,
             TaskPool::Strand strand, Admitted admitted);

  void start();

 private:
  struct Choice {
    std::optional<RequestId> running;
    std::unique_ptr<ChoiceDecoder> decoder;  // only while it yields tokens, as thousands may be waiting
    MemoryLease memory;
    ChoiceProgress progress;
  };

  // Runs `step` on the strand, unless the request has ended by then.
  void schedule(std::function<void()> step);
  // Ends the request from any thread, for the exception that is being handled.
  void schedule_failure() noexcept;
  void submit();
  EngineClient::Listener listener_for(std::size_t index);
  void advance(std::size_t index, RequestUpdate update, ChoiceProgress::Time time);
  void write(std::size_t index, std::vector<ChoiceOutput> outputs);
  void cover_reply(std::size_t coming_bytes);
  void complete();
  void interrupt(Interruption reason);
  void abandon(const ApiError& error, FinishReason reason = FinishReason::Error);
  // `reason` is counted for the choices that are still running.
  void end(std::string_view outcome, FinishReason reason, log::Level level = log::Level::Info);

  const TaskPool::Strand strand_;  // first, so that the pool's owner waits for the other members to go
  const GenerationRequest request_;
  const Context context_;
  const std::shared_ptr<HttpResponder> responder_;
  Admitted admitted_;  // Its ticket is empty once the request has ended.
  const std::size_t prepaid_reply_bytes_;
  MemoryLease reply_memory_;   // beyond what is prepaid
  MemoryLease update_memory_;  // of the updates that wait for the strand
  std::atomic<bool> failing_{false};
  ReplyWriter writer_;
  std::vector<Choice> choices_;
  std::size_t unfinished_choices_;
  bool stream_open_ = false;
};

}  // namespace moesaic
