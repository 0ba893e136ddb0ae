#!/usr/bin/env bash
# venv.sh NAME: brings a Python environment in line with requirements/NAME.txt, and prints its folder.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/moesaic/venv-$1
if [[ ! -x $folder/bin/pip ]]; then
  scripts/packages.sh venv
  echo "Setting up $folder" >&2
  /usr/bin/python3 -m venv "$folder" >&2
fi
"$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "scripts/requirements/$1.txt" >&2
echo "$folder"
