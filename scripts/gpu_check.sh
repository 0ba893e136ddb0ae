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

# These are in seconds. The first three parts run side by side, so the whole takes under 8 minutes.
declare -A limits=([ops]=160 [checkpoints]=160 [families]=160 [layers]=110 [model]=120 [threads]=60)

pytest=(python3 -m pytest -q --tb=short -p no:cacheprovider)
if python3 -c 'import xdist' 2>/dev/null; then pytest+=(-n 6 --dist loadgroup); fi

run_part() {
  local start=$SECONDS status=0 command
  case $1 in
    ops) command=("$bundle/backend_cuda_test" --gtest_brief=1) ;;
    checkpoints) command=("${pytest[@]}" tests/gpu/test_checkpoints_on_gpu.py tests/gpu/test_cpu_moe.py
      tests/gpu/test_tools.py) ;;
    families) command=("${pytest[@]}" tests/gpu/test_families_on_gpu.py) ;;
    *) command=(python3 -u -m bench.gpu "$bundle" "$1" --cases "${CASES:-}") ;;
  esac
  # pytest reports what it has found so far when it is interrupted. A killed part leaves its files in the bundle.
  MOESAIC_NEEDS_GPU=1 MOESAIC_BIN=$bundle/moesaic TMPDIR=$bundle \
    timeout --signal=INT --kill-after=3 "${limits[$1]}" "${command[@]}" || status=$?
  echo "The part $1 took $((SECONDS - start)) s of its ${limits[$1]}."
  return "$status"
}

read -ra parts <<<"${PARTS:-ops checkpoints families layers model threads}"
declare -A jobs
for part in "${parts[@]}"; do
  if [[ ! -v limits[$part] ]]; then
    echo "PARTS: there is no part called $part." >&2
    exit 2
  fi
done

# Each part runs even if another has failed, and nothing else runs while one is timed.
failed=()
for part in "${parts[@]}"; do
  if [[ $part =~ ^(ops|checkpoints|families)$ ]]; then
    run_part "$part" &>"$bundle/$part.log" &
    jobs[$part]=$!
  fi
done
for part in "${parts[@]}"; do
  [[ -v jobs[$part] ]] || continue
  wait "${jobs[$part]}" || failed+=("$part")
  cat "$bundle/$part.log"
done
for part in "${parts[@]}"; do
  [[ -v jobs[$part] ]] || run_part "$part" || failed+=("$part")
done

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
