#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <optional>
#include <utility>

#include "server/http/tls.h"

namespace moesaic {

// A client's socket, plain or under TLS, so that one HttpConnection serves both. One read and one write may
// be pending at a time.
class ClientStream {
 public:
  using Socket =
      boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;

  explicit ClientStream(Socket socket) : socket_(std::move(socket)) {}

  Socket& socket() { return socket_; }
  // The handshake takes place within the first read.
  void start_tls(const TlsContext& context) { tls_.emplace(socket_, context.new_session()); }
  // TLS carries nothing before its handshake has ended, or after it has failed.
  bool can_write() { return !tls_ || SSL_is_init_finished(tls_->native_handle()) == 1; }
  // Says whether a read failed because the client ended TLS or broke its rules, with the socket still open.
  bool is_tls_fault(boost::system::error_code fault) const {
    return tls_ &&
           (fault == boost::asio::error::eof || fault.category() == boost::asio::error::get_ssl_category());
  }

  // After end_output() the input is only there to be dropped, so it is no longer decrypted.
  template <typename Handler>
  void read_some(boost::asio::mutable_buffer buffer, Handler handler) {
    if (tls_ && !output_ended_) return tls_->async_read_some(buffer, std::move(handler));
    socket_.async_read_some(buffer, std::move(handler));
  }

  template <typename Handler>
  void write_some(boost::asio::const_buffer buffer, Handler handler) {
    if (tls_) return tls_->async_write_some(buffer, std::move(handler));
    socket_.async_write_some(buffer, std::move(handler));
  }

  // Tells the client that nothing more will come, and calls `done`, perhaps at once.
  template <typename Done>
  void end_output(Done done) {
    auto shut_down = [this, done = std::move(done)](boost::system::error_code ignored) {
      output_ended_ = true;
      socket_.shutdown(Socket::shutdown_send, ignored);
      done();
    };
    if (!tls_ || !can_write()) return shut_down({});
    // Asio would also wait for the client's close_notify, unless that seems to have come when it starts.
    SSL* const session = tls_->native_handle();
    SSL_set_shutdown(session, SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown(std::move(shut_down));
    SSL_set_shutdown(session, SSL_SENT_SHUTDOWN);
  }

 private:
  Socket socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
  bool output_ended_ = false;
};

}  // namespace moesaic
