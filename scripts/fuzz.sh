#!/usr/bin/env bash
# fuzz.sh [PYTEST_ARGUMENT...]: builds the fuzzers with clang, and runs each for $FUZZ_SECONDS.
set -euo pipefail

export BUILD=$BUILD/fuzz
scripts/packages.sh build test fuzz
scripts/build.sh fuzzers -- -DCMAKE_CXX_COMPILER=clang++-19 -DMOESAIC_TESTS=ON -DMOESAIC_XGRAMMAR=OFF \
  -DMOESAIC_SANITIZE=fuzzer-no-link,address,undefined -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O1
MOESAIC_FUZZERS=$(realpath "$BUILD") /usr/bin/python3 -m pytest -rPf -n "$(scripts/jobs.sh)" tests/fuzz "$@"
