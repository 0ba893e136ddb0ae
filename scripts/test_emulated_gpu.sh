#!/usr/bin/env bash
# test_emulated_gpu.sh [short]: runs the CUDA back end's own source on the CPU. The short run leaves out the slowest
# tests of ops, and serves only a few checkpoints.
set -euo pipefail

filter='*'
marks='not hardware'
if [[ ${1:-} == short ]]; then
  filter='-*Published*:*Limit*:*True*:*KvSplits*:*GptOss*:*V4Pro*'
  marks=short
fi

scripts/packages.sh build test
scripts/build.sh emulated_cuda_test emulated_engine_test emulated_moesaic -- -DMOESAIC_TESTS=ON

# Each part runs even if an earlier one failed.
failed=()
MOESAIC_NEEDS_GPU=1 "$BUILD/tests/emulated_cuda_test" --gtest_brief=1 --gtest_filter="$filter" || failed+=(ops)
MOESAIC_NEEDS_GPU=1 MOESAIC_EMULATED_GPU=ada "$BUILD/tests/emulated_cuda_test" --gtest_brief=1 \
  --gtest_filter='*EveryFormat*:*FewRowsAndMany*' || failed+=("ops on Ada")
"$BUILD/tests/emulated_engine_test" --gtest_brief=1 || failed+=(steps)
MOESAIC_BIN=$(realpath "$BUILD/tests/emulated_moesaic") /usr/bin/python3 -m pytest -q -n "$(scripts/jobs.sh)" \
  --dist loadgroup -m "$marks" tests/gpu || failed+=(checkpoints)

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
