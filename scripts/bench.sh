#!/usr/bin/env bash
# Runs bench/ on the binary in $BUILD, with $CASES, $PEER, $ROUNDS, $THREADS and $ISA where they are set.
set -euo pipefail

venv=$(scripts/venv.sh bench)
exec "$venv/bin/python" -m bench --binary "$BUILD/moesaic" --folder "$BUILD/bench" ${CASES:+--cases "$CASES"} \
  ${PEER:+--peer "$PEER"} ${ROUNDS:+--rounds "$ROUNDS"} ${THREADS:+--threads "$THREADS"} ${ISA:+--isa "$ISA"}
