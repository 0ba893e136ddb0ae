#!/usr/bin/env bash
# Serves $MODEL on 127.0.0.1, or by default a small real mixture-of-experts model in W8A8, with tool calls.
set -euo pipefail

default_model=ibm-granite/granite-3.1-1b-a400m-instruct
tiny_model=tests/checkpoints/qwen3-moe-w8a8-dynamic

# ARGS is split as a shell would split it, so that a quoted JSON value stays whole.
arguments=()
eval "arguments=(${ARGS:-})"

# Adds a flag and its value, unless ARGS has that flag.
by_default() {
  [[ " ${ARGS:-} " == *" $1"[\ =]* ]] || arguments+=("$1" "$2")
}

# The model is a folder or a hub id. One that cannot be had counts as float; the server then says why.
is_float() {
  local folder=$1 revision=()
  [[ " ${ARGS:-}" =~ \ --revision[\ =]([^ ]+) ]] && revision=(--revision "${BASH_REMATCH[1]}")
  [[ -d $folder ]] || folder=$("$BUILD/moesaic" download "$1" "${revision[@]}") || return 0
  ! compgen -G "$folder/quant_model_description*.json" >/dev/null &&
    ! grep -Eqs '"(quantization|compression)_config": *\{' "$folder/config.json"
}

ARGS=$(sed -E 's/(^| )-q([ =])/\1--quantization\2/' <<<"${ARGS:-}") # as by_default looks for it
by_default --host 127.0.0.1
by_default --port "${PORT:-8000}"

if [[ -n ${MODEL:-} ]]; then
  model=${MODEL/#\~\//~/}
  if is_float "$model"; then by_default --quantization w8a8; fi
elif "$BUILD/moesaic" download "$default_model" >/dev/null; then
  model=$default_model
  by_default --quantization w8a8
  by_default --tool-call-parser granite
  [[ ${ARGS:-} == *enable-auto-tool-choice* ]] || arguments+=(--enable-auto-tool-choice)
elif (($? > 128)); then
  exit 130 # interrupted
else
  model=$tiny_model
  echo "Could not download $default_model, so serving $tiny_model instead." >&2
  echo "It is a tiny test model; try the prompt \"Tell me a story about Lily.\"" >&2
fi

echo "$BUILD/moesaic serve $model ${arguments[*]}" >&2
exec "$BUILD/moesaic" serve "$model" "${arguments[@]}"
