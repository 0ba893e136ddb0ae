#pragma once

#include <optional>

#include "server/http/http.h"
#include "server/options.h"

// These functions implement CORS, which lets a web page on another origin use the server.
namespace moesaic {

// Returns the headers that any reply to `request` must carry, which are none unless it comes from an allowed
// origin.
HttpHeaders cors_headers(const CorsOptions& options, const HttpRequest& request);

// Returns the reply, without cors_headers(), if `request` is a preflight request.
std::optional<HttpResponse> cors_preflight(const CorsOptions& options, const HttpRequest& request);

// Says whether `request` comes from a web page elsewhere and the server relies on being reachable
// only from this machine. A browser asks first before it lets a page call another origin, but not once the
// page's own name has been pointed at this machine, which is called DNS rebinding.
bool is_foreign_origin(const ServerOptions& options, const HttpRequest& request);

}  // namespace moesaic
