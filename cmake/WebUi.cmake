# Builds the web page into the server: the files of src/server/web/assets, and two libraries from Debian's packages.
# Each becomes a raw string. An edit to one reruns CMake.

# JavaScript is the same for every processor, so a cross build takes the host's.
find_file(MOESAIC_MARKDOWN_IT markdown-it.js PATHS /usr/share/javascript/markdown-it REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_path(MOESAIC_PRISM prism-core.min.js PATHS /usr/share/nodejs/prismjs/components REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_file(MOESAIC_MARKDOWN_IT_LICENSE copyright PATHS /usr/share/doc/libjs-markdown-it REQUIRED NO_DEFAULT_PATH
  NO_CMAKE_FIND_ROOT_PATH)
find_file(MOESAIC_PRISM_LICENSE copyright PATHS /usr/share/doc/node-prismjs REQUIRED NO_DEFAULT_PATH
  NO_CMAKE_FIND_ROOT_PATH)

# Every package ships this folder.
set(web_licenses ${PROJECT_BINARY_DIR}/web-licenses)
configure_file(${MOESAIC_MARKDOWN_IT_LICENSE} ${web_licenses}/markdown-it/copyright COPYONLY)
configure_file(${MOESAIC_PRISM_LICENSE} ${web_licenses}/prism/copyright COPYONLY)

# A language comes after those that it extends.
set(prism_parts core markup css clike javascript typescript jsx tsx bash c cpp cmake csharp diff docker go haskell ini
  java json kotlin latex lua makefile perl powershell python r ruby rust scala sql swift toml yaml)
list(TRANSFORM prism_parts REPLACE ".+" "${MOESAIC_PRISM}/prism-\\0.min.js")

set(asset_entries "")
# Adds the file `name`, which consists of the files after it.
function(add_web_asset name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(text "")
  set(separator "")
  foreach(path IN LISTS ARGN)
    file(READ "${path}" part)
    string(APPEND text "${separator}${part}")
    set(separator "\n")
  endforeach()
  set(asset_entries "${asset_entries}{\"${name}\", R\"web_asset(${text})web_asset\"sv},\n" PARENT_SCOPE)
endfunction()

set(asset_folder ${PROJECT_SOURCE_DIR}/src/server/web/assets)
file(GLOB_RECURSE asset_names CONFIGURE_DEPENDS RELATIVE ${asset_folder} ${asset_folder}/*.css ${asset_folder}/*.html
  ${asset_folder}/*.js ${asset_folder}/*.svg)
foreach(name IN LISTS asset_names)
  add_web_asset(${name} ${asset_folder}/${name})
endforeach()
add_web_asset(markdown-it.js ${MOESAIC_MARKDOWN_IT})
add_web_asset(prism.js ${prism_parts})

file(CONFIGURE OUTPUT web_assets.cpp @ONLY CONTENT [[
// Written by cmake/WebUi.cmake.
#include "server/web/assets.h"

std::span<const moesaic::WebAsset> moesaic::web_assets() {
  using namespace std::string_view_literals;
  static constexpr WebAsset kFiles[] = {
@asset_entries@};
  return kFiles;
}
]])
target_sources(moesaic_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/web_assets.cpp")
