#pragma once

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/pair.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "comm/gloo/pair_stream.h"

namespace moesaic::comm {

// Gloo's connection to one other node, over a stream whose ends have already authenticated each other. Gloo's
// own pair takes the first caller on its port for that node, and aborts the process on malformed bytes.
// With `encrypt`, Gloo's headers pass through TLS as well as its payloads; without, the socket is used bare.
class GlooPair final : public gloo::transport::tcp::Pair {
 public:
  // The constructor must run on the device's thread. The base class opens a port, and that thread would
  // otherwise accept a caller there before this class has closed it.
  GlooPair(gloo::transport::tcp::Context& context, gloo::transport::tcp::Device& device, int node,
           Link::Released link, bool encrypt);
  ~GlooPair() override;

  // Any thread may call the three methods below. The socket stays open after Gloo has closed its own
  // descriptor.
  const Descriptor& socket() const { return stream_.socket(); }
  // The fault is empty unless wrong bytes have come.
  std::string fault() const;
  // Returns a number that identifies a TLS record which has arrived only in part, or 0 if there is none.
  std::uint64_t unfinished_record() const { return unfinished_record_; }

 private:
  bool write(gloo::transport::tcp::Op& op) override;
  bool read() override;
  void handleReadWrite(int events) override;
  void close_for(const std::string& fault);

  PairStream stream_;
  const bool encrypt_;
  std::uint64_t bytes_read_ = 0;
  std::atomic<std::uint64_t> unfinished_record_ = 0;
  mutable std::mutex fault_mutex_;
  std::string fault_;
};

}  // namespace moesaic::comm
