# Builds the files of src/server/page into the server, each as a raw string. An edit to one reruns CMake.
file(GLOB page_paths CONFIGURE_DEPENDS src/server/page/*.css src/server/page/*.html src/server/page/*.js
  src/server/page/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_paths})

set(page_entries "")
foreach(path IN LISTS page_paths)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND page_entries "{\"${name}\", R\"page_file(${text})page_file\"},\n")
endforeach()

file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
// Written by cmake/Page.cmake.
#include "server/page_files.h"

std::span<const moesaic::PageFile> moesaic::page_files() {
  static constexpr PageFile kFiles[] = {
@page_entries@};
  return kFiles;
}
]])
target_sources(moesaic_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp")
