#include "library/local_call.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace moesaic {

class LocalCall::Mailbox final : public HttpResponder {
 public:
  void add_headers(const HttpHeaders& /*headers*/) override {}
  void send(HttpResponse response) override {
    for (const std::string& block : response.more_body) response.body += block;
    add(response.status, response.body, true);
  }
  void open_stream(std::string_view /*content_type*/) override {}
  void write(std::string_view bytes) override { add(200, bytes, false); }
  void close_stream(std::string_view last_bytes) override { add(200, last_bytes, true); }

  std::optional<Part> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, patience, [&] { return part_.has_value(); });
    if (!part_ && aborted()) throw std::bad_alloc();
    return std::exchange(part_, std::nullopt);
  }

 private:
  void add(int status, std::string_view bytes, bool last) {
    const std::lock_guard lock(mutex_);
    if (!part_) part_ = Part{status};
    part_->bytes += bytes;
    part_->last = last;
    arrived_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::optional<Part> part_;
};

LocalCall::LocalCall(Api& api, std::string route, std::string body) : mailbox_(std::make_shared<Mailbox>()) {
  api.handle({.method = "POST",
              .path = std::move(route),
              .body = std::move(body),
              .arrived = std::chrono::steady_clock::now()},
             mailbox_);
}

LocalCall::~LocalCall() { mailbox_->interrupt(Interruption::Disconnect); }

std::optional<LocalCall::Part> LocalCall::take(std::chrono::milliseconds patience) {
  return mailbox_->take(patience);
}

}  // namespace moesaic
