#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "server/api.h"

namespace moesaic {

// A POST to the API from within the process. Destroying it cancels the request, as closing a connection
// would.
class LocalCall {
 public:
  // A whole reply, or some whole events of a stream.
  struct Part {
    int status = 200;
    std::string bytes;
    bool last = false;
  };

  LocalCall(Api& api, std::string route, std::string body);
  LocalCall(const LocalCall&) = delete;
  LocalCall& operator=(const LocalCall&) = delete;
  ~LocalCall();

  // What has come since the last part was taken, or nothing if none comes in time.
  std::optional<Part> take(std::chrono::milliseconds patience);

 private:
  class Mailbox;
  const std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace moesaic
