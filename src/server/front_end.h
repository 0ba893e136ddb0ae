#pragma once

#include <string>

#include "core/diagnostics.h"
#include "generate/text_model.h"
#include "server/http/http_server.h"
#include "server/options.h"

namespace moesaic {

// Each fault names its flag. This reads the TLS files, and opens no port.
void check_server_options(const ServerOptions& options, const Diagnostics& diagnostics = {});

// The front end is all of `serve` but the model. Make it before the weights are read, so that a bad flag or a
// busy port is reported at once.
class FrontEnd {
 public:
  // `root` is MODEL as it was typed.
  FrontEnd(ServerOptions options, std::string root);

  // Returns after SIGINT, SIGTERM or stop().
  void serve(TextModel& model);
  // Gives the open requests a moment to send what they have. Any thread may call this.
  void stop() { server_.stop(); }

 private:
  const std::string root_;
  const ServerOptions options_;
  HttpServer server_;
};

}  // namespace moesaic
