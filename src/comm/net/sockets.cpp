#include "comm/net/sockets.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <cerrno>
#include <cstring>
#include <memory>
#include <optional>
#include <system_error>
#include <vector>

#include "core/error.h"

namespace moesaic::comm {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kWatchInterval{100};

bool is_ipv6(const std::string& host) { return host.find(':') != std::string::npos; }

// IPv4 comes first, so that both ends of a connection take a name with both kinds of address alike.
std::vector<tcp::endpoint> resolve(IoContext& io, std::string host, int port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  error_code fault;
  const auto found =
      tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::numeric_service, fault);
  // Users know the C library's messages for these two faults from other programs.
  if (fault == asio::error::host_not_found) throw Error(gai_strerror(EAI_NONAME));
  if (fault == asio::error::host_not_found_try_again) throw Error(gai_strerror(EAI_AGAIN));
  if (fault) throw Error(fault.message());

  std::vector<tcp::endpoint> endpoints(found.begin(), found.end());
  std::ranges::stable_partition(endpoints, [](const tcp::endpoint& each) { return each.address().is_v4(); });
  return endpoints;
}

// Returns a socket for the first of the host's addresses at which `prepare` reports no fault.
template <typename AnySocket, typename Prepare>
AnySocket open_socket(IoContext& io, const std::string& host, int port, Prepare prepare) {
  error_code first_fault;
  for (const tcp::endpoint& endpoint : resolve(io, host, port)) {
    AnySocket socket(io);
    error_code fault;
    socket.open(endpoint.protocol(), fault);
    if (!fault) {
      close_on_exec(socket.native_handle());
      socket.set_option(asio::socket_base::reuse_address(true), fault);
      fault = prepare(socket, endpoint);
    }
    if (!fault) return socket;
    if (!first_fault) first_fault = fault;
  }
  throw Error(first_fault.message());
}

// A link-local address is left out, since it means nothing to a machine that has another name for the link.
std::optional<std::string> reachable_host(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return std::nullopt;
  tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), address,
              address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  if (endpoint.address().is_v6() && endpoint.address().to_v6().is_link_local()) return std::nullopt;
  return host_of(endpoint);
}

}  // namespace

bool run_until(IoContext& io, Clock::time_point deadline, const std::function<bool()>& done) {
  const auto work = asio::make_work_guard(io);
  while (!done()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    io.restart();
    io.run_one_until(std::min(deadline, now + kWatchInterval));
  }
  return true;
}

ListeningSocket listen_on(IoContext& io, const std::string& host, int port) {
  return open_socket<ListeningSocket>(io, host, port,
                                      [](ListeningSocket& socket, const tcp::endpoint& endpoint) {
                                        error_code fault;
                                        socket.bind(endpoint, fault);
                                        if (!fault)
                                          socket.listen(asio::socket_base::max_listen_connections, fault);
                                        return fault;
                                      });
}

Socket dial(IoContext& io, const std::string& host, int port, Clock::duration timeout_per_address) {
  return open_socket<Socket>(
      io, host, port, [&](Socket& socket, const tcp::endpoint& endpoint) -> error_code {
        const auto result = std::make_shared<std::optional<error_code>>();
        socket.async_connect(endpoint, [result](error_code fault) { *result = fault; });
        if (!run_until(io, Clock::now() + timeout_per_address, [&] { return result->has_value(); }))
          return asio::error::timed_out;
        // The kernel may give a caller the very port that it calls, if nothing listens there yet.
        error_code ignored;
        if (!**result && socket.local_endpoint(ignored) == socket.remote_endpoint(ignored))
          return asio::error::connection_refused;
        return **result;
      });
}

void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

std::string host_of(const tcp::endpoint& endpoint) {
  const asio::ip::address address = endpoint.address();
  if (address.is_v6() && address.to_v6().is_v4_mapped())
    return make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
  return address.to_string();
}

std::string endpoint_text(const std::string& host, int port) {
  return is_ipv6(host) && !host.starts_with('[') ? fmt::format("[{}]:{}", host, port)
                                                 : fmt::format("{}:{}", host, port);
}

std::string interface_host(const std::string& name, const std::string& preferred) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0)
    fail("cannot list the network interfaces: {}", std::generic_category().message(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);

  std::vector<std::string> hosts;
  std::string known;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<std::string> host = reachable_host(entry->ifa_addr);
    if (!host) continue;
    known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", entry->ifa_name, *host);
    if (entry->ifa_name == name) hosts.push_back(*host);
  }
  if (hosts.empty()) fail("no interface called '{}' has an address; this machine has {}", name, known);
  return std::ranges::max(hosts, {}, [&](const std::string& host) {
    return std::pair(host == preferred, is_ipv6(host) == is_ipv6(preferred));
  });
}

}  // namespace moesaic::comm
