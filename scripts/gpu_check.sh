#!/usr/bin/env bash
# Checks and times the CUDA back end on this machine's GPU, from $BUILD/gpu-bundle.tar.xz. It needs no network,
# and of Python's packages pytest, numpy, safetensors and ml_dtypes. PARTS and CASES choose what runs.
set -euo pipefail

bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT
python3 -m tarfile -e "$BUILD/gpu-bundle.tar.xz" "$bundle" # A bare machine may lack the xz program.
# The bundle's libraries are for its own programs, and not for Python.
for program in "$bundle"/bin/*; do
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q:%s exec %q "$@"\n' "$bundle/lib" "${LD_LIBRARY_PATH:-}" "$program" >"$bundle/${program##*/}"
  chmod +x "$bundle/${program##*/}"
done

# Takes a limit in seconds, and a file of tests.
run_pytest() {
  local workers=()
  if python3 -c 'import xdist' 2>/dev/null; then workers=(-n 8); fi
  MOESAIC_BIN=$bundle/moesaic timeout "$1" python3 -m pytest -q --tb=short "${workers[@]}" "$2"
}

# The limits are in seconds, and add up to under 10 minutes.
run_part() {
  case $1 in
    ops) MOESAIC_NEEDS_GPU=1 timeout 50 "$bundle/backend_cuda_test" --gtest_brief=1 ;;
    checkpoints) run_pytest 120 tests/gpu/test_checkpoints_on_gpu.py ;;
    families) run_pytest 120 tests/gpu/test_families_on_gpu.py ;;
    layers) timeout 130 python3 -u -m bench.gpu "$bundle" layers --cases "${CASES:-}" ;;
    model) timeout 110 python3 -u -m bench.gpu "$bundle" model ;;
    threads) timeout 60 python3 -u -m bench.gpu "$bundle" threads ;;
    *) echo "PARTS: there is no part called $1." >&2 && false ;;
  esac
}

# Each part runs even if an earlier one failed.
failed=()
for part in ${PARTS:-ops checkpoints families layers model threads}; do
  start=$SECONDS
  run_part "$part" || failed+=("$part")
  echo "The part $part took $((SECONDS - start)) s."
done

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
