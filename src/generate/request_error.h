#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace moesaic {

// Says why a request is not served. A protocol maps the kind to its own status.
class RequestError : public Error {
 public:
  enum class Kind {
    Invalid,      // The request is at fault, and would fail again.
    TooLong,      // The request is invalid because it does not fit the model's context.
    NotFound,     // The request names something that does not exist.
    Unavailable,  // The request may succeed later.
    Internal,
  };

  RequestError(Kind kind, const std::string& message, std::string field = {})
      : Error(message), kind_(kind), field_(std::move(field)) {}

  Kind kind() const { return kind_; }
  // Returns the request's top-level field that is at fault, or the empty string.
  const std::string& field() const { return field_; }

 private:
  Kind kind_;
  std::string field_;
};

// Throws an Invalid error. `problem` completes a sentence whose subject is `path`, such as bad_words[2].
[[noreturn]] void reject_field(std::string_view path, std::string_view problem);

// Classifies the exception that is being handled.
RequestError current_request_error();

// Logs that a request was turned away. An Invalid error's message is left out, since it may quote the prompt.
void log_refusal(const RequestError& error);

}  // namespace moesaic
