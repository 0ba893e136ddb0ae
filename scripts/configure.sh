#!/usr/bin/env bash
# configure.sh [CMAKE_OPTION...]: runs CMake for $BUILD. Options stay in force in later runs.
set -euo pipefail

options=(-DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)")
# The tests stay off until they are asked for, so that a plain build needs no test packages.
[[ -f $BUILD/build.ninja ]] || options+=(-DMOESAIC_TESTS=OFF)
read -ra user_options <<<"${CMAKE_ARGS:-}"
cmake -S . -B "$BUILD" -G Ninja --log-level=WARNING "${options[@]}" "$@" "${user_options[@]}" >/dev/null
