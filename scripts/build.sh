#!/usr/bin/env bash
# build.sh TARGET... [-- CMAKE_OPTION...]: configures $BUILD and builds these targets.
set -euo pipefail

targets=()
while (($# > 0)) && [[ $1 != -- ]]; do
  targets+=("$1")
  shift
done
scripts/configure.sh "${@:2}"
ninja -C "$BUILD" -j "$(scripts/jobs.sh)" "${targets[@]}"
