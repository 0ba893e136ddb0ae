#pragma once

#include <optional>
#include <string_view>

#include "server/http/http.h"

// The server's side of the web page: see docs/chat.md.
namespace moesaic {

// Returns the web page for "/", and its files for "/page/NAME".
std::optional<HttpResponse> web_ui_reply(std::string_view path);
bool is_web_ui_path(std::string_view path);

// Says whether the request is one that an open web page repeats every second or two.
bool is_web_ui_poll(const HttpRequest& request);

}  // namespace moesaic
