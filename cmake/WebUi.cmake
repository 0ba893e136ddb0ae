# Builds the files of src/server/web/assets into the server, each as a raw string. An edit to one reruns CMake.
file(GLOB page_paths CONFIGURE_DEPENDS src/server/web/assets/*.css src/server/web/assets/*.html src/server/web/assets/*.js
  src/server/web/assets/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_paths})

set(page_entries "")
foreach(path IN LISTS page_paths)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND page_entries "{\"${name}\", R\"page_file(${text})page_file\"},\n")
endforeach()

file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
// Written by cmake/WebUi.cmake.
#include "server/web/assets.h"

std::span<const moesaic::PageFile> moesaic::page_files() {
  static constexpr PageFile kFiles[] = {
@page_entries@};
  return kFiles;
}
]])
target_sources(moesaic_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp")
