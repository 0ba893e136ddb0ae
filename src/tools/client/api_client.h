#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/curl_handle.h"

namespace moesaic {

struct RemoteOptions {
  std::optional<std::string> name;     // The default is the first that the server lists.
  std::optional<std::string> api_key;  // The default is VLLM_API_KEY, or else OPENAI_API_KEY.
  // This is for each whole exchange, but starts anew with each piece that a listener takes.
  std::chrono::seconds timeout{600};

  bool operator==(const RemoteOptions&) const = default;
};

// Exchanges JSON with a server that speaks OpenAI's API. The hub's client does not serve here: it only GETs,
// follows redirects, and drops the body of a refusal.
class ApiClient {
 public:
  static constexpr std::string_view kModelsRoute = "/v1/models";

  struct Reply {
    std::string url;  // This has no secrets, so messages may show it.
    long status = 0;
    std::string body;

    bool ok() const { return status == 200; }
    bool wants_key() const { return status == 401 || status == 403; }
    // Returns the message for a reply that is not ok().
    std::string refusal() const;
  };
  // Either function may be empty. What one throws ends the exchange, and reaches its caller.
  struct Listener {
    // If the status is 200, this takes the body piece by piece, and the reply's body stays empty.
    std::function<void(std::string_view)> on_body;
    // This is called at least once a second. If it returns false, the exchange ends with a status of 0.
    std::function<bool()> goes_on;
  };

  // `url` may end in /v1.
  ApiClient(std::string_view url, const RemoteOptions& options);

  // Returns a route's URL without its secrets. Every Error opens with it.
  std::string shown_url(std::string_view route) const;
  // Sends a POST, or a GET if `body` is empty. Throws an Error if no whole reply comes.
  Reply exchange(std::string_view route, const std::string& body = {}, const Listener& listener = {});
  // Returns the name of the first model that the server lists.
  std::string first_model();

 private:
  std::string root_url_;  // without /v1
  hub::CurlHandle curl_;
  std::chrono::seconds timeout_;
};

// Finds the message in an error's body, as one short line. Servers nest it in several ways, and a proxy sends
// a page.
std::string server_error_message(std::string_view body);

}  // namespace moesaic
