#include "cli/batch/batch_run.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/progress.h"
#include "generate/request_error.h"
#include "server/api_error.h"

namespace moesaic {
namespace {

constexpr std::chrono::milliseconds kBatchPollInterval{100};
constexpr std::chrono::seconds kBatchSyncInterval{1};

// Carries replies to the thread that runs the batch.
class ReplyQueue {
 public:
  using Replies = std::vector<std::pair<std::size_t, HttpResponse>>;

  void add(std::size_t index, HttpResponse reply) {
    const std::lock_guard lock(mutex_);
    replies_.emplace_back(index, std::move(reply));
    changed_.notify_one();
  }

  Replies take() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kBatchPollInterval, [this] { return !replies_.empty(); });
    return std::exchange(replies_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Replies replies_;
};

class LineResponder final : public HttpResponder {
 public:
  LineResponder(std::shared_ptr<ReplyQueue> queue, std::size_t index)
      : queue_(std::move(queue)), index_(index) {}

  void add_headers(const HttpHeaders& /*headers*/) override {}
  void send(HttpResponse response) override { queue_->add(index_, std::move(response)); }
  // A line that asks for a stream is refused before it gets here.
  void open_stream(std::string_view /*content_type*/, std::string_view /*keep_alive*/) override {
    HttpResponder::abort();
  }
  void write(std::string_view /*bytes*/) override {}
  void close_stream(std::string_view /*last_bytes*/) override {}

 private:
  const std::shared_ptr<ReplyQueue> queue_;
  const std::size_t index_;
};

struct OpenLine {
  ~OpenLine() {
    if (responder) responder->interrupt(Interruption::Disconnect);
  }

  Json custom_id;
  std::shared_ptr<LineResponder> responder;  // It is null once the reply has come.
};

}  // namespace

BatchRun::BatchRun(std::vector<BatchLine> lines, BatchJournal& journal)
    : lines_(std::move(lines)), journal_(journal) {
  for (const BatchLine& line : lines_) done_ += rows_.emplace_back(journal_.claim(line.text)) ? 1 : 0;
}

void BatchRun::run(const HttpHandler& handler, std::size_t max_inflight,
                   const std::function<bool()>& goes_on) {
  const auto queue = std::make_shared<ReplyQueue>();
  std::map<std::size_t, OpenLine> open;
  const auto start = [&](std::size_t index) {
    OpenLine& line = open[index];
    line.responder = std::make_shared<LineResponder>(queue, index);
    try {
      handler.handle(read_batch_line(lines_[index], line.custom_id), line.responder);
    } catch (const Error&) {
      line.responder->send(error_reply(ApiError(current_request_error())));
    }
  };

  Progress progress("Running the batch", size(), true, Progress::Unit::Requests);
  auto sync_due = std::chrono::steady_clock::now() + kBatchSyncInterval;
  bool is_wanted = true;
  for (std::size_t next = 0; done_ < size() && is_wanted;) {
    for (; next < size() && open.size() < max_inflight; ++next) {
      if (!rows_[next]) start(next);
    }
    const ReplyQueue::Replies replies = queue->take();
    // Once the engine has failed, an error says nothing about its line.
    is_wanted = goes_on();
    const std::size_t before = done_;
    for (const auto& [index, reply] : replies) {
      OpenLine& line = open.at(index);
      line.responder.reset();
      if (is_wanted || reply.status == 200) record(index, line.custom_id, reply);
      open.erase(index);
    }
    progress.advance(done_ - before, done_);
    if (std::chrono::steady_clock::now() < sync_due) continue;
    journal_.sync();
    sync_due = std::chrono::steady_clock::now() + kBatchSyncInterval;
    for (const auto& [index, line] : open) {
      if (line.responder->aborted()) fail("line {}: the process is out of memory", lines_[index].number);
    }
  }
  journal_.sync();
}

void BatchRun::record(std::size_t index, const Json& custom_id, const HttpResponse& reply) {
  const bool succeeded = reply.status == 200;
  rows_[index] = journal_.add(lines_[index].text, batch_row(lines_[index], custom_id, reply), succeeded);
  ++done_;
  errors_ += succeeded ? 0 : 1;
}

void BatchRun::write_rows(const BatchOutput::Write& write) {
  for (const std::optional<BatchJournal::Offset>& offset : rows_) write(journal_.row(offset.value()) + '\n');
}

}  // namespace moesaic
