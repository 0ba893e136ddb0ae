#include "comm/net/acceptor.h"

#include <algorithm>
#include <map>
#include <utility>

#include "comm/net/frame.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;
using boost::system::error_code;

// When there are more callers, one is dropped. A node that is dropped calls again.
constexpr std::size_t kMaxCallers = 64;
constexpr auto kCallerTimeout = 10s;
// accept() fails when the process is out of descriptors or memory, and would fail again at once.
constexpr auto kPauseAfterFault = 1s;
constexpr int kWarningsPerMinute = 20;

}  // namespace

Acceptor::Acceptor(ListeningSocket socket, Options options)
    : socket_(std::move(socket)),
      options_(std::move(options)),
      host_(host_of(socket_.local_endpoint())),
      port_(socket_.local_endpoint().port()),
      pause_timer_(socket_.get_executor()),
      deadline_timer_(socket_.get_executor()) {
  accept();
  drop_late_callers();
}

void Acceptor::close() {
  error_code ignored;
  socket_.close(ignored);
  callers_.clear();
}

void Acceptor::accept() {
  socket_.async_accept([this](error_code fault, Socket accepted) {
    if (!socket_.is_open()) return;
    if (fault) {
      pause_timer_.expires_after(kPauseAfterFault);
      return pause_timer_.async_wait([this](error_code) { accept(); });
    }
    accept();
    greet(std::move(accepted));
  });
}

void Acceptor::greet(Socket socket) {
  close_on_exec(socket.native_handle());
  if (!options_.greeting.empty()) {
    // A new socket has room for the whole frame.
    const std::string frame = frame_header(options_.greeting.size()) + options_.greeting;
    error_code fault;
    socket.non_blocking(true, fault);
    if (socket.write_some(boost::asio::buffer(frame), fault) != frame.size()) return;
  }
  if (callers_.size() >= kMaxCallers) drop_a_caller();
  const auto caller = add_caller(Link(std::move(socket)));
  caller->link.start_tls(TlsSession::Role::Server, options_.key);
  caller->link.receive(kMaxHelloBytes, std::bind_front(&Acceptor::on_hello, this, caller));
}

void Acceptor::on_hello(Callers::iterator caller, std::optional<std::string_view> hello) {
  Link link = std::move(caller->link);
  callers_.erase(caller);
  if (hello) return options_.on_arrival(std::move(link), *hello);

  const auto& [kind, reason] = *link.failure();
  if (kind == Link::Failure::Kind::WrongKey) {
    note_refusal(link.remote_host(), "the shared secret differs, or the node has none");
  } else if (kind != Link::Failure::Kind::Closed) {
    warn(fmt::format("Ignored a caller at {} on {}: {}", link.remote_host(), options_.name, reason));
  }
}

void Acceptor::refuse(Link link, const std::string& reason) {
  note_refusal(link.remote_host(), reason);
  const auto caller = add_caller(std::move(link));
  caller->link.shut_down([this, caller] { callers_.erase(caller); });
}

Acceptor::Callers::iterator Acceptor::add_caller(Link link) {
  return callers_.insert(callers_.end(), {std::move(link), Clock::now() + kCallerTimeout});
}

// Drops the oldest caller of the host that has the most, so that one host's flood displaces only itself.
void Acceptor::drop_a_caller() {
  std::map<std::string, int> counts;
  for (const Caller& caller : callers_) ++counts[caller.link.remote_host()];
  callers_.erase(std::ranges::max_element(callers_, {}, [&](const Caller& caller) {
    return caller.link.established() ? 0 : counts[caller.link.remote_host()];
  }));
}

// One timer serves all callers, since a later caller never has an earlier deadline.
void Acceptor::drop_late_callers() {
  const Clock::time_point now = Clock::now();
  while (!callers_.empty() && callers_.front().deadline <= now) callers_.pop_front();
  deadline_timer_.expires_at(callers_.empty() ? now + kCallerTimeout : callers_.front().deadline);
  deadline_timer_.async_wait([this](error_code) { drop_late_callers(); });
}

void Acceptor::note_refusal(const std::string& host, const std::string& reason) {
  last_refusal_ = fmt::format("a node at {} was refused: {}", host, log_safe(reason));
  warn(fmt::format("Refused a node at {}: {}", host, log_safe(reason)));
}

void Acceptor::warn(const std::string& text) {
  if (const Clock::time_point now = Clock::now(); now >= warnings_expire_) {
    warnings_expire_ = now + 1min;
    warnings_ = 0;
  }
  if (warnings_ == kWarningsPerMinute) return;
  ++warnings_;
  log::warning("{}", text);
}

}  // namespace moesaic::comm
