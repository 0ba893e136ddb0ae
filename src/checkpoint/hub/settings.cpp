#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/environment.h"
#include "core/error.h"
#include "core/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDefaultTimeout{10};
// Users write "never" as a huge number, which libcurl would reject.
constexpr std::chrono::seconds kLongestTimeout = std::chrono::hours(1);

std::chrono::seconds timeout(const char* name) {
  const double seconds = environment::seconds(name).value_or(0);
  if (seconds == 0) return kDefaultTimeout;
  return std::chrono::seconds(static_cast<long>(std::clamp<double>(seconds, 1, kLongestTimeout.count())));
}

fs::path user_home() {
  if (const auto home = environment::value({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  fail("this user has no home folder for the model cache; set HF_HOME");
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const auto text = environment::value(names);
  if (!text) return std::nullopt;
  return text->starts_with("~/") ? user_home() / text->substr(2) : fs::absolute(*text);
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  if (const auto caches = path_variable({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  return user_home() / ".cache" / "huggingface";
}

std::string token(const fs::path& home) {
  std::string text = environment::value({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const fs::path file = path_variable({"HF_TOKEN_PATH"}).value_or(home / "token");
  if (text.empty() && fs::exists(file)) text = read_file(file);
  std::erase_if(text, [](unsigned char c) { return std::isspace(c); });
  return text;
}

std::string endpoint() {
  std::string url = environment::value({"HF_ENDPOINT"}).value_or("https://huggingface.co");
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
      .ca_bundle = environment::value({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or(""),
      .offline = environment::switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .show_progress = !environment::switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
      .listing_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

}  // namespace moesaic::hub
