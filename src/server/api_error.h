#pragma once

#include <string>
#include <utility>

#include "core/error.h"
#include "server/http/http.h"

namespace moesaic {

// Why a request is not served.
class ApiError : public Error {
 public:
  // `param` is the request's top-level field at fault, if there is one.
  ApiError(int status, const std::string& message, std::string param = {})
      : Error(message), status_(status), param_(std::move(param)) {}

  int status() const { return status_; }
  const std::string& param() const { return param_; }

 private:
  int status_;
  std::string param_;
};

// What to tell the client of the exception that is being handled.
ApiError current_api_error();

// The body has the shape of OpenAI and vLLM.
HttpResponse error_reply(const ApiError& error);

}  // namespace moesaic
