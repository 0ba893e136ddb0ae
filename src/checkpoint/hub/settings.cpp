#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/environment.h"
#include "core/error.h"
#include "core/io/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDefaultTimeout{10};
// Users write "never" as a huge number, which libcurl would reject.
constexpr std::chrono::seconds kMaxTimeout = std::chrono::hours(1);

std::chrono::seconds timeout(const char* name) {
  const double seconds = environment::seconds(name).value_or(0);
  if (seconds == 0) return kDefaultTimeout;
  return std::chrono::seconds(static_cast<long>(std::clamp<double>(seconds, 1, kMaxTimeout.count())));
}

fs::path user_home() {
  if (const auto home = environment::value({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  fail("this user has no home folder for the model cache; set HF_HOME, or MODELSCOPE_CACHE");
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
  if (text.empty() && fs::exists(file)) text = read_text_file(file);
  return without_spaces(std::move(text));
}

bool has_scheme(const std::string& url) { return url.starts_with("http://") || url.starts_with("https://"); }

Settings huggingface_settings() {
  const std::string endpoint = environment::value({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  if (!has_scheme(endpoint)) fail("HF_ENDPOINT must start with https:// or http://, not '{}'", endpoint);
  const fs::path home = hub_home();
  return {.hub = Hub::HuggingFace,
          .endpoint = endpoint,
          .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub"),
          .token = token(home)};
}

Settings modelscope_settings() {
  const std::string endpoint =
      environment::value({"MODELSCOPE_ENDPOINT", "MODELSCOPE_DOMAIN"}).value_or("modelscope.cn");
  const auto cache = path_variable({"MODELSCOPE_CACHE"});
  return {.hub = Hub::ModelScope,
          .endpoint = has_scheme(endpoint) ? endpoint : "https://" + endpoint,
          .cache = cache ? *cache : user_home() / ".cache" / "modelscope",
          .token = without_spaces(environment::value({"MODELSCOPE_API_TOKEN"}).value_or(""))};
}

}  // namespace

Settings settings_from_environment() {
  Settings settings =
      environment::switched_on({"VLLM_USE_MODELSCOPE"}) ? modelscope_settings() : huggingface_settings();
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.ca_bundle = environment::value({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or("");
  settings.offline = environment::switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.show_progress = !environment::switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  settings.listing_timeout = timeout("HF_HUB_ETAG_TIMEOUT");
  settings.download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT");
  return settings;
}

std::string without_spaces(std::string token) {
  std::erase_if(token, [](unsigned char c) { return std::isspace(c); });
  return token;
}

}  // namespace moesaic::hub
