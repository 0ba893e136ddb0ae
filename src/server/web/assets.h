#pragma once

#include <span>
#include <string_view>

namespace moesaic {

struct WebAsset {
  std::string_view name;
  std::string_view text;
};

// Returns the files of src/server/web/assets and the page's libraries. cmake/WebUi.cmake writes the
// definition.
std::span<const WebAsset> web_assets();

}  // namespace moesaic
