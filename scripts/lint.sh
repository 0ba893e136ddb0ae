#!/usr/bin/env bash
# lint.sh check|format: checks all code, or rewrites it in the project's style.
set -euo pipefail

scripts/packages.sh lint
venv=$(scripts/venv.sh lint)
mapfile -t cpp_files < <(find bench examples include packaging python src tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
python_folders=(bench examples python scripts tests)

if [[ $1 == format ]]; then
  clang-format-19 -i "${cpp_files[@]}"
  "$venv/bin/ruff" check --select I --fix "${python_folders[@]}"
  "$venv/bin/ruff" format "${python_folders[@]}"
  exit
fi

# Each checker runs even if an earlier one failed.
failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

check clang-format clang-format-19 --dry-run --Werror "${cpp_files[@]}"
check "ruff format" "$venv/bin/ruff" format --check "${python_folders[@]}"
check "ruff check" "$venv/bin/ruff" check "${python_folders[@]}"
check mypy "$venv/bin/mypy"
check shellcheck shellcheck scripts/*.sh .ci/run

scripts/packages.sh build test
scripts/configure.sh -DMOESAIC_TESTS=ON
# The CUDA kernels are checked as the emulator compiles them.
check clang-tidy run-clang-tidy-19 -quiet -p "$BUILD" -j "$(scripts/jobs.sh)" '\.(cpp|cxx)$'

if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
