#include "generate/generation.h"

#include <algorithm>

#include "core/log.h"
#include "generate/request_memory.h"
#include "server/openai/plain_replies.h"

namespace moesaic {
namespace {

// However full the budget is, a request that is under way may grow by this much in each of its parts.
constexpr std::size_t kAssuredBytes = 512 << 10;

ApiError error_of(const RequestUpdate& failed) {
  if (failed.finish == FinishReason::OutOfMemory) return ApiError(503, failed.error);
  return ApiError(failed.finish == FinishReason::Unsatisfiable ? 400 : 500, failed.error);
}

}  // namespace

Generation::Generation(GenerationRequest request, const Context& context,
                       std::shared_ptr<HttpResponder> responder, TaskPool::Strand strand, Admitted admitted)
    : strand_(std::move(strand)),
      request_(std::move(request)),
      context_(context),
      responder_(std::move(responder)),
      admitted_(std::move(admitted)),
      prepaid_reply_bytes_(request_memory::of_reply(request_)),
      reply_memory_(admitted_.account, kAssuredBytes),
      update_memory_(admitted_.account, kAssuredBytes),
      writer_(request_, context.model.tokenizer(), context.model_name),
      choices_(request_.choice_count()),
      unfinished_choices_(choices_.size()) {}

void Generation::start() {
  responder_->on_interruption([weak = weak_from_this()](Interruption reason) {
    const auto self = weak.lock();
    try {
      if (self) self->schedule([&generation = *self, reason] { generation.interrupt(reason); });
    } catch (const std::bad_alloc&) {
      self->responder_->abort();  // The next update sees that.
    }
  });
  schedule([this] { submit(); });
}

void Generation::schedule(std::function<void()> step) {
  strand_([this, self = shared_from_this(), step = std::move(step)] {
    try {
      try {
        const MemoryAccount::Scope scope(admitted_.account);
        if (admitted_.ticket && responder_->aborted()) end("failed", FinishReason::Error);
        if (admitted_.ticket) step();
      } catch (const std::exception&) {
        abandon(current_api_error());
      }
    } catch (const std::bad_alloc&) {
      responder_->abort();
    }
  });
}

void Generation::schedule_failure() noexcept {
  failing_ = true;
  try {
    schedule([fault = std::current_exception()] { std::rethrow_exception(fault); });
  } catch (const std::bad_alloc&) {
    responder_->abort();
  }
}

void Generation::submit() {
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const Prompt& prompt = request_.prompt_of(index);
    Choice& choice = choices_[index];
    choice.progress = {
        .arrived = request_.arrived, .prompt_tokens = prompt.tokens.size(), .max_tokens = prompt.max_tokens};
    choice.running =
        context_.model.engine().submit(request_.engine_request(index, context_.format), listener_for(index));
    choice.progress.replica = context_.model.engine().replica_of(*choice.running);
  }
  if (request_.reply.stream) {
    responder_->open_stream("text/event-stream; charset=utf-8");
    stream_open_ = true;
  }
}

EngineClient::Listener Generation::listener_for(std::size_t index) {
  return [this, index, owner = shared_from_this(),
          uncounted_prompt = request_.prompt_of(index).tokens.size()](RequestUpdate update) mutable {
    if (failing_) return;  // An update has been lost, so no later one may be sent.
    try {
      if (!update.tokens.empty()) {
        context_.metrics.count_step_tokens(update.replica, update.step,
                                           std::exchange(uncounted_prompt, 0) + update.tokens.size());
      }
      const std::size_t bytes = request_memory::of_update(update);
      update_memory_.add(bytes);
      schedule([this, index, bytes, update = std::move(update),
                time = std::chrono::steady_clock::now()]() mutable {
        advance(index, std::move(update), time);
        update_memory_.remove(bytes);
      });
    } catch (const std::bad_alloc&) {
      schedule_failure();
    }
  };
}

void Generation::advance(std::size_t index, RequestUpdate update, ChoiceProgress::Time time) {
  Choice& choice = choices_[index];
  if (!choice.running) return;
  if (update.finish && is_failure(*update.finish)) return abandon(error_of(update));

  if (!choice.decoder) {
    const Prompt& prompt = request_.prompt_of(index);
    admitted_.ticket->prefilled(prompt.tokens.size());
    choice.memory = MemoryLease(request_memory::of_running_choice(request_, prompt));
    choice.decoder = std::make_unique<ChoiceDecoder>(context_.model.tokenizer(), prompt.tokens, request_.text,
                                                     request_.parsers(index, context_.format));
  }
  cover_reply(request_memory::json_of(request_, update));
  choice.progress.scheduled = update.scheduled;
  const bool engine_finished = update.finish.has_value();
  std::vector<ChoiceOutput> outputs = choice.decoder->decode_each(std::move(update));
  context_.metrics.count_output(choice.progress, outputs.front().tokens.empty() ? 0 : outputs.size(), time);
  if (const auto finish = outputs.back().finish) {
    if (!engine_finished) context_.model.engine().cancel(*choice.running);
    context_.metrics.count_finish(choice.progress, *finish);
    choice = {.progress = choice.progress};
    admitted_.ticket->finished();
    --unfinished_choices_;
  }
  write(index, std::move(outputs));
  if (unfinished_choices_ == 0) complete();
}

void Generation::write(std::size_t index, std::vector<ChoiceOutput> outputs) {
  TextBlocks events;
  for (ChoiceOutput& output : outputs) {
    writer_.add(index, std::move(output));
    if (request_.reply.stream) writer_.write_events(index, events);
  }
  if (!events.empty()) responder_->write(events.take_joined());
  cover_reply(0);
}

void Generation::cover_reply(std::size_t coming_bytes) {
  const std::size_t bytes = request_memory::kReplyCopies * (writer_.gathered_bytes() + coming_bytes);
  reply_memory_.resize(bytes - std::min(bytes, prepaid_reply_bytes_));
}

void Generation::complete() {
  for (std::size_t first = 0; first < choices_.size(); first += request_.samples) {
    std::size_t longest = 0;
    for (const Choice& sample : std::span(choices_).subspan(first, request_.samples)) {
      longest = std::max(longest, sample.progress.generated_tokens);
    }
    context_.metrics.count_samples(choices_[first].progress.replica, request_.samples, longest);
  }
  const std::string closing_events = stream_open_ ? writer_.closing_events() : "";
  TextBlocks whole = stream_open_ ? TextBlocks() : writer_.whole();
  end("finished", FinishReason::Stop);
  if (stream_open_) return responder_->close_stream(closing_events);
  responder_->send({.more_body = whole.take_blocks()});
}

void Generation::interrupt(Interruption reason) {
  if (reason == Interruption::Disconnect) return end("disconnected", FinishReason::Abort);
  abandon(ApiError(503, "the server is shutting down"), FinishReason::Abort);
}

void Generation::abandon(const ApiError& error, FinishReason reason) {
  // The message is escaped, since it may quote a grammar.
  if (admitted_.ticket) {
    end(fmt::format("failed with {:?}", std::string_view(error.what())), reason,
        error.status() == 500 ? log::Level::Error : log::Level::Info);
  }
  if (stream_open_) return responder_->close_stream(ReplyWriter::failure_events(error));
  responder_->send(error_reply(error));
}

void Generation::end(std::string_view outcome, FinishReason reason, log::Level level) {
  std::size_t generated_tokens = 0;
  for (Choice& choice : choices_) {
    generated_tokens += choice.progress.generated_tokens;
    if (!choice.running) continue;
    context_.model.engine().cancel(*choice.running);
    context_.metrics.count_finish(choice.progress, reason);
    choice.running.reset();
  }
  admitted_.ticket.reset();
  // The client may send its next request before the last listener lets go of this object.
  admitted_.memory.resize(0);
  reply_memory_.resize(0);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - request_.arrived;
  // The id may be the client's own, so it is escaped.
  log::write(level, fmt::format("{:?} {}: {} prompt tokens, {} generated, {:.2f} s", request_.id, outcome,
                                request_.prompt_tokens(), generated_tokens, elapsed.count()));
}

}  // namespace moesaic
