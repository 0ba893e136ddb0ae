#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <span>
#include <string>
#include <utility>

// Non-blocking TCP sockets. A host is a name, or an IPv4 or IPv6 address; those returned are addresses.
namespace moesaic::comm {

using Clock = std::chrono::steady_clock;

// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

// These two throw an Error with the system's reason.
Descriptor listen_on(const std::string& host, int port);
Descriptor dial(const std::string& host, int port, Clock::duration timeout_per_address);

std::string local_host(const Descriptor& socket);
int local_port(const Descriptor& socket);
std::string remote_host(const Descriptor& socket);
// As in "10.0.0.1:80" and "[::1]:80".
std::string endpoint_text(const std::string& host, int port);

// An address of the named network interface: `preferred` if it has that, or else one of the same family if it
// has any. Throws an Error that lists the interfaces.
std::string interface_host(const std::string& name, const std::string& preferred);

void set_option(const Descriptor& socket, int level, int name, int value);
// May return early, with no event.
void await_events(std::span<pollfd> requests, Clock::duration timeout);

}  // namespace moesaic::comm
