#!/usr/bin/env bash
# Usage: check_kernel_symbols.sh NAMESPACE OBJECT...
# Fails if the objects define a symbol outside moesaic::cpu::NAMESPACE. The linker could use such a symbol, and the
# instructions in it, for code that must run on any processor.
set -euo pipefail

namespace="moesaic::cpu::$1::"
shift
symbols=$(nm --demangle --defined-only --extern-only --format=just-symbols "$@")
if grep -vF "$namespace" <<<"$symbols"; then
  echo "These symbols are outside $namespace" >&2
  exit 1
fi
