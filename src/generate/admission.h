#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "generate/options.h"

namespace moesaic {

// Counts the generation requests that are open, and bounds their queue. It may be used from any thread.
class Admission {
 public:
  // Holds a request's place until it is destroyed.
  class Ticket {
   public:
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    // prefilled() uncounts a choice's prompt at its first token, and finished() uncounts the choice.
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

  explicit Admission(const GeneratorOptions& options) : options_(options) {}

  // `prompt_tokens` is the sum over the choices. Throws an Unavailable RequestError if the queue has no room.
  std::unique_ptr<Ticket> admit(std::size_t choices, std::size_t prompt_tokens);
  int open_requests() const;

 private:
  void check_room(std::size_t choices) const;

  const GeneratorOptions& options_;
  mutable std::mutex mutex_;
  int requests_ = 0;
  std::size_t choices_ = 0;
  std::size_t prompt_tokens_ = 0;  // of the choices that have given no token yet
};

}  // namespace moesaic
