#!/usr/bin/env bash
# test.sh [SANITIZERS]: builds in $BUILD, and runs every test that needs only Debian's packages.
set -euo pipefail

options=(-DMOESAIC_TESTS=ON)
suites=(tests/formats tests/commands tests/http tests/hub tests/quantize tests/ranks)
if (($# > 0)); then
  options+=(-DMOESAIC_SANITIZE="$1" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O1)
else
  suites+=(tests/bench tests/scripts)
fi

scripts/packages.sh build test
scripts/build.sh moesaic unit_tests -- "${options[@]}"

reports=$(realpath "$BUILD")/test-reports
rm -rf "$reports"
mkdir "$reports"

# The servers under test take a thread for each core, so more runners than this would only get in each other's way.
jobs=2

# Each part runs even if an earlier one failed.
failed=()
/usr/bin/python3 scripts/check_layering.py || failed+=(layering)
GTEST_OUTPUT=xml:$reports/ ctest --test-dir "$BUILD" -j "$jobs" --output-on-failure --no-tests=error --timeout 900 ||
  failed+=(ctest)
MOESAIC_BIN=$(realpath "$BUILD/moesaic") /usr/bin/python3 -m pytest -q --junitxml="$reports/pytest.xml" \
  -n "$jobs" --dist loadfile -m "not nodes" "${suites[@]}" || failed+=(pytest)
/usr/bin/python3 scripts/summarize_tests.py "$reports"

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
