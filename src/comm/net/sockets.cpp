#include "comm/net/sockets.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "core/error.h"

namespace moesaic::comm {
namespace {

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
};

std::string system_reason(int code) { return std::generic_category().message(code); }

bool is_ipv6(const std::string& host) { return host.find(':') != std::string::npos; }

// IPv4 first, so that both ends of a connection take a name with both kinds of address alike.
std::vector<Address> resolve(std::string host, int port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (code != 0) throw Error(gai_strerror(code));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);

  std::vector<Address> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      Address& address = addresses.emplace_back();
      address.size = entry->ai_addrlen;
      std::memcpy(&address.storage, entry->ai_addr, address.size);
    }
  }
  return addresses;
}

// A socket for the first of the host's addresses at which `prepare` gives 0, and not an error's code.
template <typename Prepare>
Descriptor open_socket(const std::string& host, int port, Prepare prepare) {
  int first_code = 0;
  for (Address& address : resolve(host, port)) {
    Descriptor opened(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    int code = errno;
    if (opened) {
      set_option(opened, SOL_SOCKET, SO_REUSEADDR, 1);
      code = prepare(opened, address);
      if (code == 0) return opened;
    }
    if (first_code == 0) first_code = code;
  }
  throw Error(system_reason(first_code));
}

using AddressQuery = int (*)(int, sockaddr*, socklen_t*);

Address address_of(const Descriptor& socket, AddressQuery query) {
  Address address;
  query(socket.get(), address.get(), &address.size);
  return address;
}

bool has_address(int descriptor, AddressQuery query, const sockaddr_storage& expected) {
  Address address;
  return query(descriptor, address.get(), &address.size) == 0 &&
         std::memcmp(&address.storage, &expected, address.size) == 0;
}

// The kernel may give a caller the very port that it calls, if nothing listens there yet.
bool is_connected_to_itself(const Descriptor& socket) {
  return has_address(socket.get(), getpeername, address_of(socket, getsockname).storage);
}

std::string host_of(const sockaddr* address) {
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  char text[NI_MAXHOST];
  if (getnameinfo(address, size, text, sizeof(text), nullptr, 0, NI_NUMERICHOST) != 0) return "?";
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  const std::string_view host = text;
  return std::string(host.starts_with(kMappedIpv4) ? host.substr(kMappedIpv4.size()) : host);
}

// A link-local address means nothing to another machine without that machine's name for the link.
bool is_reachable(const sockaddr* address) {
  if (address == nullptr) return false;
  if (address->sa_family != AF_INET6) return address->sa_family == AF_INET;
  return !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor listen_on(const std::string& host, int port) {
  return open_socket(host, port, [](const Descriptor& socket, Address& address) {
    return bind(socket.get(), address.get(), address.size) == 0 && listen(socket.get(), SOMAXCONN) == 0
               ? 0
               : errno;
  });
}

Descriptor dial(const std::string& host, int port, Clock::duration timeout_per_address) {
  return open_socket(host, port, [&](const Descriptor& socket, Address& address) {
    if (connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) return errno;
    pollfd request{socket.get(), POLLOUT, 0};
    await_events({&request, 1}, timeout_per_address);
    if (request.revents == 0) return ETIMEDOUT;
    int code = 0;
    socklen_t size = sizeof(code);
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size);
    return code == 0 && is_connected_to_itself(socket) ? ECONNREFUSED : code;
  });
}

std::string local_host(const Descriptor& socket) { return host_of(address_of(socket, getsockname).get()); }

int local_port(const Descriptor& socket) {
  Address address = address_of(socket, getsockname);
  return ntohs(address.family() == AF_INET ? reinterpret_cast<sockaddr_in*>(address.get())->sin_port
                                           : reinterpret_cast<sockaddr_in6*>(address.get())->sin6_port);
}

std::string remote_host(const Descriptor& socket) { return host_of(address_of(socket, getpeername).get()); }

std::string endpoint_text(const std::string& host, int port) {
  return is_ipv6(host) && !host.starts_with('[') ? fmt::format("[{}]:{}", host, port)
                                                 : fmt::format("{}:{}", host, port);
}

std::string interface_host(const std::string& name, const std::string& preferred) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail("cannot list the network interfaces: {}", system_reason(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);

  std::vector<std::string> hosts;
  std::string known;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (!is_reachable(entry->ifa_addr)) continue;
    const std::string host = host_of(entry->ifa_addr);
    known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", entry->ifa_name, host);
    if (entry->ifa_name == name) hosts.push_back(host);
  }
  if (hosts.empty()) fail("no interface called '{}' has an address; this machine has {}", name, known);
  return std::ranges::max(hosts, {}, [&](const std::string& host) {
    return std::pair(host == preferred, is_ipv6(host) == is_ipv6(preferred));
  });
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

void await_events(std::span<pollfd> requests, Clock::duration timeout) {
  using std::chrono::milliseconds;
  const milliseconds wait = std::clamp(std::chrono::ceil<milliseconds>(timeout), {}, milliseconds{60'000});
  poll(requests.data(), requests.size(), static_cast<int>(wait.count()));
}

}  // namespace moesaic::comm
