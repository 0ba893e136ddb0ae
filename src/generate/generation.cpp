#include "generate/generation.h"

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

#include "core/json_view.h"
#include "generate/request_memory.h"

namespace moesaic {
namespace {

// However full the budget is, a running request's reply and its waiting updates may each take this much.
constexpr std::size_t kAssuredBytes = 512 << 10;

RequestError error_of(const RequestUpdate& failed) {
  using enum RequestError::Kind;
  if (failed.finish == FinishReason::OutOfMemory) return {Unavailable, failed.error};
  return {failed.finish == FinishReason::Unsatisfiable ? Invalid : Internal, failed.error};
}

// Throws the fault of compiling `spec`, as an error of the field that asked for the grammar.
[[noreturn]] void throw_grammar_error(const GrammarSpec& spec, const std::exception_ptr& fault) {
  try {
    std::rethrow_exception(fault);
  } catch (const Error& error) {
    // The message names a format that stands beside tools if that is the part at fault.
    const std::string_view message = error.what();
    const bool is_format = spec.alternative && message.find(spec.alternative->field) != message.npos;
    throw RequestError(RequestError::Kind::Invalid, error.what(),
                       top_level_field(is_format ? spec.alternative->field : spec.field));
  }
}

}  // namespace

Generation::Generation(std::shared_ptr<const PreparedRequest> request, std::shared_ptr<EventSink> sink,
                       const Context& context, TaskPool::Strand strand, Admitted admitted)
    : strand_(std::move(strand)),
      request_(std::move(request)),
      sink_(std::move(sink)),
      context_(context),
      admitted_(std::move(admitted)),
      reply_memory_(admitted_.account, kAssuredBytes),
      update_memory_(admitted_.account, kAssuredBytes),
      unfinished_choices_(request_->choice_count()) {}

void Generation::schedule(std::function<void()> task) {
  strand_([this, self = shared_from_this(), task = std::move(task)] {
    try {
      try {
        const MemoryAccount::Scope scope(admitted_.account);
        if (admitted_.ticket && aborted_) end("failed", FinishReason::Error);
        if (admitted_.ticket) task();
      } catch (const std::exception&) {
        abandon(current_request_error());
      }
    } catch (const std::bad_alloc&) {
      abort();
    }
  });
}

template <typename Task>
void Generation::schedule_or_abort(Task task) noexcept {
  try {
    schedule(std::move(task));
  } catch (const std::bad_alloc&) {
    abort();
  }
}

void Generation::abort() noexcept {
  aborted_ = true;
  sink_->abort();
}

void Generation::start() noexcept {
  if (!request_->grammar_spec) return schedule_or_abort([this] { submit(); });
  try {
    find_grammar();
  } catch (const std::exception&) {
    take_grammar(nullptr, std::current_exception());
  }
}

void Generation::cancel() noexcept {
  cancelled_ = true;
  schedule_or_abort([this] {
    end("cancelled", FinishReason::Abort);
    sink_->cancelled();
  });
}

void Generation::shut_down() noexcept {
  cancelled_ = true;
  schedule_or_abort([this] {
    abandon({RequestError::Kind::Unavailable, "the server is shutting down"}, FinishReason::Abort);
  });
}

// The lookup reads the whole spec, so it runs on the caller's thread, where it cannot hold up a stream.
void Generation::find_grammar() {
  const MemoryAccount::Scope scope(admitted_.account);
  GrammarSource source = grammar_source(*request_->grammar_spec);
  if (auto cached = context_.compiler.find(source)) return take_grammar(std::move(cached), {});
  context_.compile_queue.add(std::move(source),
                             {.is_there = [this] { return !cancelled_; },
                              .done = std::bind_front(&Generation::take_grammar, shared_from_this())});
}

void Generation::take_grammar(std::shared_ptr<const Grammar> grammar,
                              const std::exception_ptr& fault) noexcept {
  schedule_or_abort([this, grammar = std::move(grammar), fault] {
    if (fault) throw_grammar_error(*request_->grammar_spec, fault);
    grammar_ = grammar;
    submit();
  });
}

void Generation::submit() {
  EngineClient& engine = context_.model.engine();
  choices_ = std::vector<Choice>(request_->choice_count());
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const PreparedPrompt& prompt = request_->prompt_of(index);
    Choice& choice = choices_[index];
    choice.progress = {
        .arrived = request_->arrived, .prompt_tokens = prompt.tokens.size(), .max_tokens = prompt.max_tokens};
    const RequestHandle handle = engine.add_request(
        request_->engine_request(index, context_.format, grammar_.get()), listener_for(index));
    choice.running = handle.id;
    choice.progress.replica = handle.replica;
  }
  sink_->open();
}

EngineClient::Listener Generation::listener_for(std::size_t index) {
  return [this, index, owner = shared_from_this(),
          uncounted_prompt = request_->prompt_of(index).tokens.size()](RequestUpdate update) mutable {
    if (failing_) return;
    try {
      if (!update.tokens.empty()) {
        context_.stats.count_step_tokens(update.replica, update.step,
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
      failing_ = true;
      schedule_or_abort([fault = std::current_exception()] { std::rethrow_exception(fault); });
    }
  };
}

void Generation::advance(std::size_t index, RequestUpdate update, ChoiceProgress::Time time) {
  Choice& choice = choices_[index];
  if (!choice.running) return;
  if (update.finish && is_failure(*update.finish)) return abandon(error_of(update));
  if (!choice.decoder) begin_decoding(index);
  cover_reply(request_memory::of_encoded_update(request_->reply_cost, update));

  ChoiceProgress& progress = choice.progress;
  progress.scheduled = update.scheduled;
  const bool engine_finished = update.finish.has_value();
  std::vector<ChoiceOutput> outputs = choice.decoder->decode(std::move(update));
  const std::size_t generated_tokens = outputs.back().usage.generated_tokens;
  context_.stats.count_output(progress, generated_tokens - progress.generated_tokens, time);
  progress.generated_tokens = generated_tokens;
  progress.first_output = progress.first_output.value_or(time);
  progress.last_output = time;

  if (const Finish* const finish = outputs.back().finish()) {
    if (!engine_finished) context_.model.engine().abort_request(*choice.running);
    context_.stats.count_finish(progress, finish->reason);
    choice = {.progress = progress};
    admitted_.ticket->finished();
    --unfinished_choices_;
  }
  sink_->write(index, std::move(outputs));
  cover_reply(0);
  if (unfinished_choices_ == 0) complete();
}

void Generation::begin_decoding(std::size_t index) {
  const PreparedPrompt& prompt = request_->prompt_of(index);
  admitted_.ticket->prefilled(prompt.tokens.size());
  choices_[index].memory = MemoryLease(request_memory::of_running_choice(*request_, prompt));
  choices_[index].decoder =
      std::make_unique<ChoiceDecoder>(context_.model.tokenizer(), prompt.tokens, request_->text,
                                      request_->parsers(index, context_.format, grammar_));
}

void Generation::cover_reply(std::size_t coming_bytes) {
  const std::size_t bytes = request_memory::kReplyCopies * (sink_->held_bytes() + coming_bytes);
  reply_memory_.resize(bytes - std::min(bytes, admitted_.prepaid_reply_bytes));
}

void Generation::complete() {
  for (std::size_t first = 0; first < choices_.size(); first += request_->samples) {
    std::size_t longest = 0;
    for (const Choice& sample : std::span(choices_).subspan(first, request_->samples))
      longest = std::max(longest, sample.progress.generated_tokens);
    context_.stats.count_samples(choices_[first].progress.replica, request_->samples, longest);
  }
  sink_->finish();
  end("finished", FinishReason::Stop);
  sink_->close();
}

void Generation::abandon(const RequestError& error, FinishReason reason) {
  if (choices_.empty()) log_refusal(error);
  // The message is escaped, since it may quote a grammar.
  if (admitted_.ticket) {
    end(fmt::format("failed with {:?}", std::string_view(error.what())), reason,
        error.kind() == RequestError::Kind::Internal ? log::Level::Error : log::Level::Info);
  }
  sink_->fail(error);
}

void Generation::end(std::string_view outcome, FinishReason reason, log::Level level) {
  std::size_t generated_tokens = 0;
  for (Choice& choice : choices_) {
    generated_tokens += choice.progress.generated_tokens;
    if (!choice.running) continue;
    context_.model.engine().abort_request(*choice.running);
    context_.stats.count_finish(choice.progress, reason);
    choice.running.reset();
  }
  admitted_.ticket.reset();
  // The client may send its next request before the last listener lets go of this object.
  admitted_.memory.resize(0);
  reply_memory_.resize(0);
  if (choices_.empty() || !context_.options.log_outcomes) return;

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - request_->arrived;
  // The id may be the client's own, so it is escaped.
  log::write(level, fmt::format("{:?} {}: {} prompt tokens, {} generated, {:.2f} s", request_->id, outcome,
                                request_->prompt_tokens(), generated_tokens, elapsed.count()));
}

}  // namespace moesaic
