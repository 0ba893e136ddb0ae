#pragma once

#include <string>

#include "core/error.h"
#include "generate/request_error.h"
#include "server/http/http.h"

namespace moesaic {

// Says why a request is not served, with its HTTP status.
class ApiError : public Error {
 public:
  ApiError(int status, const std::string& message) : Error(message), status_(status) {}
  explicit ApiError(const RequestError& error);

  int status() const { return status_; }
  // Returns the request's top-level field that is at fault, or the empty string.
  const std::string& param() const { return param_; }
  bool is_too_long() const { return is_too_long_; }

  // Returns a reply with this error's status, and the headers that go with it.
  HttpResponse reply(std::string body) const;

 private:
  int status_;
  std::string param_;
  bool is_too_long_ = false;
};

// Each protocol has a function that writes an error in its own shape.
using ErrorShape = HttpResponse (*)(const ApiError& error);

// Returns an error whose body has the shape that OpenAI and vLLM use.
HttpResponse error_reply(const ApiError& error);

}  // namespace moesaic
