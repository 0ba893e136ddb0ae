#include "server/generation.h"

#include "core/log.h"
#include "server/plain_replies.h"

namespace moesaic {

Generation::Generation(GenerationRequest request, ServedModel& model, std::string model_name,
                       std::shared_ptr<HttpResponder> responder, TaskPool::Strand strand,
                       Admission::Ticket ticket)
    : strand_(std::move(strand)),
      request_(std::move(request)),
      model_(model),
      responder_(std::move(responder)),
      ticket_(std::move(ticket)),
      writer_(request_, model.tokenizer(), std::move(model_name)),
      choices_(request_.choice_count()),
      outputs_(request_.reply.stream ? 0 : choices_.size()),
      unfinished_choices_(choices_.size()) {}

void Generation::start() {
  responder_->on_disconnect([weak = weak_from_this()] {
    if (const auto self = weak.lock()) {
      self->schedule([&generation = *self] { generation.end("disconnected"); });
    }
  });
  schedule([this] { submit(); });
}

void Generation::schedule(std::function<void()> step) {
  strand_([self = shared_from_this(), step = std::move(step)] {
    try {
      if (self->ticket_) step();
    } catch (const std::exception& fault) {
      self->abandon(ApiError(500, fault.what()));
    }
  });
}

void Generation::submit() {
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const auto listener = [this, index, owner = shared_from_this()](RequestUpdate update) {
      schedule([this, index, update = std::move(update)]() mutable { advance(index, std::move(update)); });
    };
    choices_[index].running = model_.engine().submit(request_.engine_request(index), listener);
  }
  if (request_.reply.stream) {
    responder_->open_stream("text/event-stream; charset=utf-8");
    stream_open_ = true;
  }
}

void Generation::advance(std::size_t index, RequestUpdate update) {
  Choice& choice = choices_[index];
  if (!choice.running) return;
  if (update.finish == FinishReason::Error) return abandon(ApiError(500, update.error));

  if (!choice.decoder) {
    choice.decoder.emplace(model_.tokenizer(), request_.prompt_of(index).tokens, request_.text);
  }
  const bool engine_finished = update.finish.has_value();
  ChoiceOutput output = choice.decoder->decode(std::move(update));
  generated_tokens_ += output.tokens.size();
  if (output.finish) {
    if (!engine_finished) model_.engine().cancel(*choice.running);
    choice = {};
    --unfinished_choices_;
  }

  if (request_.reply.stream) {
    responder_->write(writer_.events(index, output));
  } else {
    outputs_[index].append(std::move(output));
  }
  if (unfinished_choices_ == 0) complete();
}

void Generation::complete() {
  std::string text = stream_open_ ? writer_.closing_events() : writer_.whole(outputs_);
  end("finished");
  if (stream_open_) return responder_->close_stream(text);
  responder_->send({.body = std::move(text)});
}

void Generation::abandon(const ApiError& error) {
  end(fmt::format("failed ({})", error.what()));
  if (stream_open_) return responder_->close_stream(ReplyWriter::failure_events(error));
  responder_->send(error_reply(error));
}

void Generation::end(std::string_view outcome) {
  for (const Choice& choice : choices_) {
    if (choice.running) model_.engine().cancel(*choice.running);
  }
  ticket_.reset();

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
  // The id may be the client's own, so it is escaped.
  log::info("{:?} {}: {} prompt tokens, {} generated, {:.2f} s", request_.id, outcome,
            request_.prompt_tokens(), generated_tokens_, elapsed.count());
}

}  // namespace moesaic
