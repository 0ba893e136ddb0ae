#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "core/error.h"
#include "core/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDefaultTimeout{10};
// Users write "never" as a huge number, which libcurl would reject.
constexpr std::chrono::seconds kLongestTimeout = std::chrono::hours(1);

// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value && *value) return value;
  }
  return std::nullopt;
}

bool switched_on(std::initializer_list<const char*> names) {
  std::string value = variable(names).value_or("");
  for (char& c : value) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::chrono::seconds timeout(const char* name) {
  const auto text = variable({name});
  if (!text) return kDefaultTimeout;
  double seconds = 0;
  const char* end = text->data() + text->size();
  const auto [stop, fault] = std::from_chars(text->data(), end, seconds);
  if (fault != std::errc() || stop != end || !(seconds >= 0)) {
    fail("{} must be a number of seconds, not '{}'", name, *text);
  }
  if (seconds == 0) return kDefaultTimeout;
  return std::chrono::seconds(static_cast<long>(std::clamp<double>(seconds, 1, kLongestTimeout.count())));
}

fs::path user_home() {
  if (const auto home = variable({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  fail("this user has no home folder for the model cache; set HF_HOME");
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const auto text = variable(names);
  if (!text) return std::nullopt;
  return text->starts_with("~/") ? user_home() / text->substr(2) : fs::absolute(*text);
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  if (const auto caches = path_variable({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  return user_home() / ".cache" / "huggingface";
}

std::string token(const fs::path& home) {
  std::string text = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const fs::path file = path_variable({"HF_TOKEN_PATH"}).value_or(home / "token");
  if (text.empty() && fs::exists(file)) text = read_file(file);
  std::erase_if(text, [](unsigned char c) { return std::isspace(c); });
  return text;
}

std::string endpoint() {
  std::string url = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    fail("HF_ENDPOINT must start with https:// or http://, not '{}'", url);
  }
  while (url.ends_with('/')) url.pop_back();
  return url;
}

}  // namespace

Settings settings_from_environment() {
  const fs::path home = hub_home();
  return {
      .endpoint = endpoint(),
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub"),
      .token = token(home),
      .ca_bundle = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or(""),
      .offline = switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .show_progress = !switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
      .listing_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

}  // namespace moesaic::hub
