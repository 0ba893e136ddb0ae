#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/http/http.h"

// The server's side of the web page: see docs/http-api.md.
namespace moesaic {

// The page for "/", and its files for "/page/NAME".
std::optional<HttpResponse> web_ui_reply(std::string_view path);
bool is_web_ui_path(std::string_view path);

// `layers` holds each expert's count of tokens.
HttpResponse expert_load_reply(std::span<const std::vector<std::int64_t>> layers);

// Whether this is one of the requests that an open page repeats every second or two.
bool is_web_ui_poll(const HttpRequest& request);

}  // namespace moesaic
