#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <functional>
#include <string>

// TCP between nodes, on Asio. A host is a name, or an IPv4 or IPv6 address. Everything that is made on one
// io_context must be used by one thread at a time.
namespace moesaic::comm {

using Clock = std::chrono::steady_clock;
using IoContext = boost::asio::io_context;
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, IoContext::executor_type>;
using ListeningSocket = boost::asio::basic_socket_acceptor<boost::asio::ip::tcp, IoContext::executor_type>;

// Runs handlers on the calling thread until `done` returns true, or returns false at the deadline. `done` is
// asked after each handler and at least ten times a second, so it may watch other threads too.
bool run_until(IoContext& io, Clock::time_point deadline, const std::function<bool()>& done);

// listen_on() and dial() throw an Error with the system's reason. dial() runs the context while it waits.
ListeningSocket listen_on(IoContext& io, const std::string& host, int port);
Socket dial(IoContext& io, const std::string& host, int port, Clock::duration timeout_per_address);

// Asio leaves its sockets open in the programs that this process starts.
void close_on_exec(int descriptor);

// Returns the address in digits. An IPv4 address that is mapped into IPv6 is written as IPv4.
std::string host_of(const boost::asio::ip::tcp::endpoint& endpoint);
// Returns "10.0.0.1:80" or "[::1]:80".
std::string endpoint_text(const std::string& host, int port);

// Returns an address of the named network interface: `preferred` if it has that, or else one of the same
// family if it has any. Throws an Error that lists the interfaces.
std::string interface_host(const std::string& name, const std::string& preferred);

}  // namespace moesaic::comm
