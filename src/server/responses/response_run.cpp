#include "server/responses/response_run.h"

#include <utility>

#include "server/api_error.h"
#include "server/http_sink.h"

namespace moesaic {

EventFollower::EventFollower(std::shared_ptr<HttpResponder> client, std::size_t seen)
    : client_(std::move(client)), seen_(seen) {
  client_->open_stream(kEventStreamType, kKeepAliveComment);
}

void EventFollower::write(std::string_view events) {
  if (const std::string_view rest = unseen(events); !rest.empty()) client_->write(rest);
}

void EventFollower::close(std::string_view events) { client_->close_stream(unseen(events)); }

std::string_view EventFollower::unseen(std::string_view events) {
  constexpr std::string_view kBetweenEvents = "\n\n";
  for (; seen_ > 0 && !events.empty(); --seen_)
    events.remove_prefix(events.find(kBetweenEvents) + kBetweenEvents.size());
  return events;
}

void ResponseRun::start(const std::shared_ptr<Generation>& generation) {
  generation_ = generation;
  watch(*setup_.client);
  generation->start();
}

void ResponseRun::watch(HttpResponder& client) {
  client.on_interruption([weak = weak_from_this()](Interruption reason) {
    const auto run = weak.lock();
    const auto generation = run ? run->generation_.lock() : nullptr;
    if (!generation) return;
    if (reason == Interruption::Shutdown) return generation->shut_down();
    if (!run->is_detached_) generation->cancel();
  });
}

void ResponseRun::open() {
  const std::lock_guard lock(mutex_);
  const ResponseOptions& options = *setup_.options;
  encoder_.emplace(setup_.request, setup_.options, setup_.tokenizer);
  setup_.store->add_running(setup_.tenant, setup_.request->id,
                            {.input = setup_.input, .run = shared_from_this()});
  is_detached_ = options.background;
  if (options.stream) {
    TextBlocks events;
    encoder_->open(events);
    followers_.emplace_back(creator_, 0);
    creator_.reset();
    publish(events.take_joined());
  } else if (options.background) {
    creator_->send({.body = encoder_->body()});
    creator_.reset();
  }
}

void ResponseRun::write(std::size_t choice, std::vector<ChoiceOutput> outputs) {
  const std::lock_guard lock(mutex_);
  if (body_) return;
  TextBlocks events;
  for (const ChoiceOutput& output : outputs) encoder_->add(choice, output, events);
  if (!events.empty()) publish(events.take_joined());
}

void ResponseRun::publish(const std::string& events) {
  if (!keeps_events()) return followers_.front().write(events);
  *events_ += events;
  std::erase_if(followers_, [&](EventFollower& follower) {
    try {
      follower.write(events);
      return !follower.client().connected();
    } catch (const OverBudget&) {
      follower.client().abort();  // The client can come back for the rest.
      return true;
    }
  });
}

void ResponseRun::finish() {
  const std::lock_guard lock(mutex_);
  if (body_) return;
  std::string ending = encoder_->finish().take_joined();
  settle(setup_.options->stream ? std::move(ending) : "");
}

void ResponseRun::close() {
  const std::lock_guard lock(mutex_);
  tell_clients();
}

void ResponseRun::fail(const RequestError& error) {
  const std::lock_guard lock(mutex_);
  if (creator_) {
    // The client has never learnt the response's id.
    setup_.store->erase(setup_.tenant, setup_.request->id);
    std::exchange(creator_, nullptr)->send(error_reply(ApiError(error)));
    return;
  }
  if (!body_) settle(encoder_->failure_events(error));
  tell_clients();
}

bool ResponseRun::cancel() {
  // This call comes before the lock, since it calls abort() if there is no memory.
  if (const auto generation = generation_.lock()) generation->cancel();
  const std::lock_guard lock(mutex_);
  if (!encoder_ || body_) return is_cancelled_;
  is_cancelled_ = true;
  settle(encoder_->cancel());
  tell_clients();
  return true;
}

void ResponseRun::abort() noexcept {
  const std::lock_guard lock(mutex_);
  if (!body_) setup_.store->erase(setup_.tenant, setup_.request->id);
  if (creator_) creator_->abort();
  for (const EventFollower& follower : followers_) follower.client().abort();
}

void ResponseRun::settle(std::string last_events) {
  last_events_ = std::move(last_events);
  if (keeps_events()) (*events_ += last_events_).shrink_to_fit();
  SharedText body = std::make_shared<const std::string>(encoder_->body());
  StoredResponse outcome{
      .body = body, .events = keeps_events() ? events_ : nullptr, .is_cancelled = is_cancelled_};
  outcome.input = setup_.input;
  outcome.output = std::make_shared<const std::string>(R"({"items":)" + encoder_->output() + '}');
  setup_.store->settle(setup_.tenant, setup_.request->id, std::move(outcome));
  body_ = std::move(body);
}

void ResponseRun::tell_clients() {
  if (creator_) std::exchange(creator_, nullptr)->send({.body = *body_});
  for (EventFollower& follower : std::exchange(followers_, {})) follower.close(last_events_);
}

std::string ResponseRun::body() const {
  const std::lock_guard lock(mutex_);
  const MemoryLease memory(setup_.options->echo.size() + encoder_->held_bytes());
  return body_ ? *body_ : encoder_->body();
}

void ResponseRun::follow(std::shared_ptr<HttpResponder> client, std::size_t seen) {
  watch(*client);
  const std::lock_guard lock(mutex_);
  if (body_) return replay_events(*events_, std::move(client), seen);
  EventFollower follower(std::move(client), seen);
  try {
    follower.write(*events_);
    followers_.push_back(follower);
  } catch (const std::bad_alloc&) {
    follower.client().abort();
  }
}

std::size_t ResponseRun::held_bytes() const {
  const std::lock_guard lock(mutex_);
  return encoder_->held_bytes() + events_->size();
}

void replay_events(std::string_view events, std::shared_ptr<HttpResponder> client, std::size_t seen) {
  const MemoryLease memory(events.size());
  EventFollower(std::move(client), seen).close(events);
}

}  // namespace moesaic
