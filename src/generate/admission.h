#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "server/options.h"

namespace moesaic {

// Counts the generation requests that are open, and bounds their queue. May be used from any thread.
class Admission {
 public:
  // Holds a request's place until it is destroyed.
  class Ticket {
   public:
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    // These take one of its choices out of the counts, as it gives its first token and as it ends.
    void prefilled(std::size_t prompt_tokens);
    void finished();

   private:
    friend Admission;
    Ticket(Admission& admission, std::size_t choices, std::size_t prompt_tokens)
        : admission_(admission), choices_(choices), prompt_tokens_(prompt_tokens) {}

    Admission& admission_;
    std::size_t choices_;
    std::size_t prompt_tokens_;
  };

  explicit Admission(const ServerOptions& options) : options_(options) {}

  // `prompt_tokens` is the sum over the choices. Throws a 503 ApiError if the queue has no room.
  std::unique_ptr<Ticket> admit(std::size_t choices, std::size_t prompt_tokens);
  int open_requests() const;

 private:
  const ServerOptions& options_;
  mutable std::mutex mutex_;
  int requests_ = 0;
  std::size_t choices_ = 0;
  std::size_t prompt_tokens_ = 0;  // of the choices that have given no token yet
};

}  // namespace moesaic
