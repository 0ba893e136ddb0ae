#include "server/generation.h"

#include <algorithm>

#include "core/log.h"
#include "server/plain_replies.h"

namespace moesaic {

Generation::Generation(GenerationRequest request, const Context& context,
                       std::shared_ptr<HttpResponder> responder, TaskPool::Strand strand,
                       Admission::Ticket ticket)
    : strand_(std::move(strand)),
      request_(std::move(request)),
      context_(context),
      responder_(std::move(responder)),
      ticket_(std::move(ticket)),
      writer_(request_, context.model.tokenizer(), context.model_name),
      choices_(request_.choice_count()),
      outputs_(request_.reply.stream ? 0 : choices_.size()),
      unfinished_choices_(choices_.size()) {}

void Generation::start() {
  responder_->on_interruption([weak = weak_from_this()](Interruption reason) {
    if (const auto self = weak.lock()) {
      self->schedule([&generation = *self, reason] { generation.interrupt(reason); });
    }
  });
  schedule([this] { submit(); });
}

void Generation::schedule(std::function<void()> step) {
  strand_([self = shared_from_this(), step = std::move(step)] {
    try {
      if (self->ticket_) step();
    } catch (const Overloaded& refusal) {
      self->abandon(ApiError(503, refusal.what()));
    } catch (const Error& refusal) {
      self->abandon(ApiError(400, refusal.what()));
    } catch (const std::exception& fault) {
      self->abandon(ApiError(500, fault.what()));
    }
  });
}

void Generation::submit() {
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const Prompt& prompt = request_.prompt_of(index);
    Choice& choice = choices_[index];
    choice.progress = {
        .arrived = request_.arrived, .prompt_tokens = prompt.tokens.size(), .max_tokens = prompt.max_tokens};
    choice.running = context_.model.engine().submit(request_.engine_request(index), listener_for(index));
    choice.progress.replica = context_.model.engine().replica_of(*choice.running);
  }
  if (request_.reply.stream) {
    responder_->open_stream("text/event-stream; charset=utf-8");
    stream_open_ = true;
  }
}

Engine::Listener Generation::listener_for(std::size_t index) {
  return [this, index, owner = shared_from_this(),
          uncounted_prompt = request_.prompt_of(index).tokens.size()](RequestUpdate update) mutable {
    if (!update.tokens.empty()) {
      context_.metrics.count_step_tokens(update.replica,
                                         std::exchange(uncounted_prompt, 0) + update.tokens.size());
    }
    schedule([this, index, update = std::move(update), time = std::chrono::steady_clock::now()]() mutable {
      advance(index, std::move(update), time);
    });
  };
}

std::unique_ptr<ChoiceDecoder> Generation::decoder_for(std::size_t index) const {
  const Prompt& prompt = request_.prompt_of(index);
  const bool parsed = request_.endpoint == Endpoint::Chat;
  return std::make_unique<ChoiceDecoder>(
      context_.model.tokenizer(), prompt.tokens, request_.text,
      parsed ? context_.format.parser(prompt.reasons, request_.tool_use) : nullptr);
}

void Generation::advance(std::size_t index, RequestUpdate update, ChoiceProgress::Time time) {
  Choice& choice = choices_[index];
  if (!choice.running) return;
  if (update.finish == FinishReason::Error) {
    // A healthy engine gives up only on a request whose own fields leave it no token to choose.
    return abandon(ApiError(context_.model.engine().healthy() ? 400 : 500, update.error));
  }

  if (!choice.decoder) choice.decoder = decoder_for(index);
  choice.progress.scheduled = update.scheduled;
  const bool engine_finished = update.finish.has_value();
  std::vector<ChoiceOutput> outputs = choice.decoder->decode_each(std::move(update));
  context_.metrics.count_output(choice.progress, outputs.front().tokens.empty() ? 0 : outputs.size(), time);
  if (const auto finish = outputs.back().finish) {
    if (!engine_finished) context_.model.engine().cancel(*choice.running);
    context_.metrics.count_finish(choice.progress, *finish);
    choice = {.progress = choice.progress};
    --unfinished_choices_;
  }

  if (request_.reply.stream) {
    std::string events;
    for (const ChoiceOutput& output : outputs) events += writer_.events(index, output);
    responder_->write(events);
  } else {
    for (ChoiceOutput& output : outputs) outputs_[index].append(std::move(output));
  }
  if (unfinished_choices_ == 0) complete();
}

void Generation::complete() {
  for (std::size_t first = 0; first < choices_.size(); first += request_.samples) {
    std::size_t longest = 0;
    for (const Choice& sample : std::span(choices_).subspan(first, request_.samples)) {
      longest = std::max(longest, sample.progress.generated_tokens);
    }
    context_.metrics.count_samples(choices_[first].progress.replica, request_.samples, longest);
  }
  std::string text = stream_open_ ? writer_.closing_events() : writer_.whole(outputs_);
  end("finished", FinishReason::Stop);
  if (stream_open_) return responder_->close_stream(text);
  responder_->send({.body = std::move(text)});
}

void Generation::interrupt(Interruption reason) {
  if (reason == Interruption::Disconnect) return end("disconnected", FinishReason::Abort);
  abandon(ApiError(503, "the server is shutting down"), FinishReason::Abort);
}

void Generation::abandon(const ApiError& error, FinishReason reason) {
  end(fmt::format("failed with {:?}", std::string_view(error.what())), reason);  // it may quote a grammar
  if (stream_open_) return responder_->close_stream(ReplyWriter::failure_events(error));
  responder_->send(error_reply(error));
}

void Generation::end(std::string_view outcome, FinishReason reason) {
  std::size_t generated_tokens = 0;
  for (const Choice& choice : choices_) {
    generated_tokens += choice.progress.generated_tokens;
    if (!choice.running) continue;
    context_.model.engine().cancel(*choice.running);
    context_.metrics.count_finish(choice.progress, reason);
  }
  ticket_.reset();

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - request_.arrived;
  // The id may be the client's own, so it is escaped.
  log::info("{:?} {}: {} prompt tokens, {} generated, {:.2f} s", request_.id, outcome,
            request_.prompt_tokens(), generated_tokens, elapsed.count());
}

}  // namespace moesaic
