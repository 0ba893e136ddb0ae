# Builds src/server/openapi.json into the server as a raw string. An edit to it reruns CMake.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/server/openapi.json)
file(READ src/server/openapi.json openapi_text)
string(CONFIGURE "${openapi_text}" openapi_text @ONLY)

file(CONFIGURE OUTPUT openapi_text.cpp @ONLY CONTENT [[
// Written by cmake/OpenApi.cmake.
#include "server/openapi.h"

std::string_view moesaic::openapi_text() { return R"openapi(@openapi_text@)openapi"; }
]])
target_sources(moesaic_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/openapi_text.cpp")
