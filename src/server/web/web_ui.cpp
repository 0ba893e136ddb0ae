#include "server/web/web_ui.h"

#include <algorithm>

#include "server/web/assets.h"

namespace moesaic {
namespace {

constexpr std::string_view kFolder = "/page/";

// The page loads only its own files and calls only its own server. With Trusted Types required and no policy
// allowed, the browser also refuses every attempt to parse a string as HTML.
constexpr const char* kContentSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view media_type(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/html; charset=utf-8";
}

const WebAsset* find_web_asset(std::string_view path) {
  // The page's relative addresses would not resolve from within the folder.
  if (path != "/" && (!path.starts_with(kFolder) || path.ends_with(".html"))) return nullptr;
  const std::span<const WebAsset> files = web_assets();
  const auto file =
      std::ranges::find(files, path == "/" ? "index.html" : path.substr(kFolder.size()), &WebAsset::name);
  return file == files.end() ? nullptr : &*file;
}

}  // namespace

bool is_web_ui_path(std::string_view path) { return find_web_asset(path) != nullptr; }

std::optional<HttpResponse> web_ui_reply(std::string_view path) {
  const WebAsset* const file = find_web_asset(path);
  if (file == nullptr) return std::nullopt;
  return HttpResponse{.body = std::string(file->text),
                      .content_type = media_type(file->name),
                      .headers = {{"Content-Security-Policy", kContentSecurityPolicy},
                                  {"X-Content-Type-Options", "nosniff"},
                                  {"Cache-Control", "no-cache"}}};
}

bool is_web_ui_poll(const HttpRequest& request) { return request.header("X-Page-Poll").has_value(); }

}  // namespace moesaic
