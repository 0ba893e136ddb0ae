# Builds the files of src/server/web/assets into the server, each as a raw string. An edit to one reruns CMake.
file(GLOB asset_paths CONFIGURE_DEPENDS src/server/web/assets/*.css src/server/web/assets/*.html src/server/web/assets/*.js
  src/server/web/assets/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset_paths})

set(asset_entries "")
foreach(path IN LISTS asset_paths)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND asset_entries "{\"${name}\", R\"web_asset(${text})web_asset\"},\n")
endforeach()

file(CONFIGURE OUTPUT web_assets.cpp @ONLY CONTENT [[
// Written by cmake/WebUi.cmake.
#include "server/web/assets.h"

std::span<const moesaic::WebAsset> moesaic::web_assets() {
  static constexpr WebAsset kFiles[] = {
@asset_entries@};
  return kFiles;
}
]])
target_sources(moesaic_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/web_assets.cpp")
