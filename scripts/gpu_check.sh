#!/usr/bin/env bash
# Checks and times the CUDA back end on this machine's GPU, from $BUILD/gpu-bundle.tar.gz. It needs no network,
# and of Python's packages only pytest and numpy.
set -euo pipefail

bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT
tar -xzf "$BUILD/gpu-bundle.tar.gz" -C "$bundle"
# The bundle's libraries are for its own programs, and not for Python.
for program in "$bundle"/bin/*; do
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q:%s exec %q "$@"\n' "$bundle/lib" "${LD_LIBRARY_PATH:-}" "$program" >"$bundle/${program##*/}"
  chmod +x "$bundle/${program##*/}"
done

# Each part runs even if an earlier one failed.
failed=()
MOESAIC_NEEDS_GPU=1 "$bundle/backend_cuda_test" --gtest_brief=1 || failed+=("op suite")
MOESAIC_BIN=$bundle/moesaic python3 -m pytest -q tests/gpu || failed+=(checkpoints)
python3 -m bench.gpu "$bundle/gpu_layers" || failed+=(benchmark)

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
