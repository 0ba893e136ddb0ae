#!/usr/bin/env bash
# unpack_packages.sh FOLDER RELEASE[,RELEASE] ARCHITECTURE <PACKAGES: unpacks Debian packages, and all that they need,
# into a folder of their own. They come from the host's Debian mirror, and nothing is installed on the host.
set -euo pipefail

folder=$(realpath --canonicalize-missing "$1")
mapfile -t packages
wanted="$2 $3 ${packages[*]}"
[[ ! -f $folder/.contents || $(<"$folder/.contents") != "$wanted" ]] || exit 0

# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$' || true)
if [[ -z $mirror ]]; then
  echo "apt knows no Debian mirror, which is needed for ${packages[*]}" >&2
  exit 1
fi

state=$(mktemp --directory)
trap 'rm -rf "$state"' EXIT
rm -rf "$folder"
mkdir -p "$state"/{lists,archives}/partial "$state/empty" "$folder"
touch "$state/status"
for release in ${2//,/ }; do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main"
done >"$state/sources.list"
apt=(apt-get -qq -o APT::Architecture="$3" -o APT::Architectures="$3" -o APT::Sandbox::User="$(id -un)"
  -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
  -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/empty")

echo "Unpacking ${packages[*]} into $1"
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
for archive in "$state"/archives/*.deb; do dpkg-deb --extract "$archive" "$folder"; done
# Absolute links would lead out to the host's files.
find "$folder" -type l -lname '/*' -print0 | while read -rd '' link; do
  ln --symbolic --force --no-dereference --relative "$folder$(readlink "$link")" "$link"
done
echo "$wanted" >"$folder/.contents"
