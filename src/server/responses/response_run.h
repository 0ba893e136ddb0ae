#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "generate/event_sink.h"
#include "generate/generation.h"
#include "server/http/http.h"
#include "server/responses/response_encoder.h"
#include "server/responses/response_store.h"

namespace moesaic {

// A client that reads a response's events.
class EventFollower {
 public:
  // Opens the client's stream. The client has seen the first `seen` events already.
  EventFollower(std::shared_ptr<HttpResponder> client, std::size_t seen);

  HttpResponder& client() const { return *client_; }
  // Throws OverBudget if the client is too far behind.
  void write(std::string_view events);
  void close(std::string_view events);

 private:
  std::string_view unseen(std::string_view events);

  std::shared_ptr<HttpResponder> client_;
  std::size_t seen_;
};

// Streams the events of a response that has ended, after the first `seen`.
void replay_events(std::string_view events, std::shared_ptr<HttpResponder> client, std::size_t seen);

// The sink of a response that is to be stored. While the response runs, other requests may read, follow or
// cancel it, from any thread. A background response does not depend on any client.
class ResponseRun final : public EventSink, public std::enable_shared_from_this<ResponseRun> {
 public:
  struct Setup {
    std::shared_ptr<const PreparedRequest> request;
    std::shared_ptr<const ResponseOptions> options;
    const Tokenizer& tokenizer;
    std::shared_ptr<ResponseStore> store;
    ResponseStore::Tenant tenant;
    std::vector<SharedText> input;
    std::shared_ptr<HttpResponder> client;
  };

  explicit ResponseRun(Setup setup) : setup_(std::move(setup)), creator_(setup_.client) {}

  // Starts the generation whose sink this is, and ties it to the client for as long as it needs one.
  void start(const std::shared_ptr<Generation>& generation);

  std::string body() const;
  bool keeps_events() const { return setup_.options->background && setup_.options->stream; }
  // Streams the events after the first `seen`, past and future. The run must keep its events.
  void follow(std::shared_ptr<HttpResponder> client, std::size_t seen);
  // Returns whether the response is now cancelled, which it is unless it has ended in another way.
  bool cancel();

  void open() override;
  void write(std::size_t choice, std::vector<ChoiceOutput> outputs) override;
  void finish() override;
  void close() override;
  void fail(const RequestError& error) override;
  void cancelled() override { cancel(); }
  void abort() noexcept override;
  std::size_t held_bytes() const override;

 private:
  void watch(HttpResponder& client);
  void publish(const std::string& events);
  // Stores the response, which the encoder has ended with `last_events`.
  void settle(std::string last_events);
  void tell_clients();

  const Setup setup_;
  std::weak_ptr<Generation> generation_;
  std::atomic<bool> is_detached_{false};  // The response goes on if its creator disconnects.
  mutable std::mutex mutex_;
  std::shared_ptr<HttpResponder> creator_;  // It is null once it has its reply, or has become a follower.
  std::optional<ResponseEncoder> encoder_;  // It is made once the request has been granted its memory.
  std::vector<EventFollower> followers_;
  const std::shared_ptr<std::string> events_ = std::make_shared<std::string>();
  std::string last_events_;
  SharedText body_;  // It is set once the response has ended.
  bool is_cancelled_ = false;
};

}  // namespace moesaic
