#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/log.h"
#include "core/memory/memory_budget.h"
#include "core/threads/task_pool.h"
#include "generate/admission.h"
#include "generate/event_sink.h"
#include "generate/prepared_request.h"
#include "generate/stat_logger.h"
#include "generate/text_model.h"
#include "text/grammar/compile_queue.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {

// Runs one admitted request: it waits for the grammar, submits the choices to the engine, decodes their
// updates and feeds the sink, all on one strand. The engine's listeners own this object, so it lives until
// its last choice ends. The public methods may be called from any thread.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // All generations share one context, whose objects must outlive them.
  struct Context {
    TextModel& model;
    const GeneratorOptions& options;
    const ReplyFormat& format;
    const GrammarCompiler& compiler;
    CompileQueue& compile_queue;
    StatLogger& stats;
  };

  // A request holds its ticket and its memory from its admission to its end.
  struct Admitted {
    std::unique_ptr<Admission::Ticket> ticket;
    std::shared_ptr<MemoryAccount> account;
    MemoryLease memory;
    std::size_t prepaid_reply_bytes = 0;  // included in `memory`
  };

  Generation(std::shared_ptr<const PreparedRequest> request, std::shared_ptr<EventSink> sink,
             const Context& context, TaskPool::Strand strand, Admitted admitted);

  // Call this once. Every fault from here on goes to the sink.
  void start() noexcept;
  // Ends the request because its client has gone, or no longer wants it.
  void cancel() noexcept;
  // Ends the request, and tells the sink that the server is shutting down.
  void shut_down() noexcept;

 private:
  struct Choice {
    std::optional<RequestId> running;
    // The decoder exists only while tokens come, since thousands of choices may be waiting.
    std::unique_ptr<ChoiceDecoder> decoder;
    MemoryLease memory;
    ChoiceProgress progress;
  };

  // Runs `task` on the strand, unless the request has ended by then.
  void schedule(std::function<void()> task);
  // Calls schedule(), and aborts the request if there is no memory for that.
  template <typename Task>
  void schedule_or_abort(Task task) noexcept;
  void abort() noexcept;

  void find_grammar();
  void take_grammar(std::shared_ptr<const Grammar> grammar, const std::exception_ptr& fault) noexcept;
  void submit();
  EngineClient::Listener listener_for(std::size_t index);
  void advance(std::size_t index, RequestUpdate update, ChoiceProgress::Time time);
  void begin_decoding(std::size_t index);
  void cover_reply(std::size_t coming_bytes);
  void complete();
  void abandon(const RequestError& error, FinishReason reason = FinishReason::Error);
  // The metrics count `reason` for the choices that are still running.
  void end(std::string_view outcome, FinishReason reason, log::Level level = log::Level::Info);

  // The strand is destroyed last, so that its pool waits for the other members to go.
  const TaskPool::Strand strand_;
  const std::shared_ptr<const PreparedRequest> request_;
  const std::shared_ptr<EventSink> sink_;
  const Context context_;
  Admitted admitted_;                   // The ticket is null once the request has ended.
  MemoryLease reply_memory_;            // for the reply beyond what is prepaid
  MemoryLease update_memory_;           // for the updates that wait for the strand
  std::atomic<bool> cancelled_{false};  // Nobody waits for the grammar any more.
  std::atomic<bool> failing_{false};    // An update has been lost, so no later one may be passed on.
  std::atomic<bool> aborted_{false};    // The sink has been aborted, and the next task ends the request.
  std::shared_ptr<const Grammar> grammar_;
  std::vector<Choice> choices_;  // The list is empty until submit() runs.
  std::size_t unfinished_choices_;
};

}  // namespace moesaic
