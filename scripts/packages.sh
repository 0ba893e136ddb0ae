#!/usr/bin/env bash
# packages.sh GROUP...: installs whichever Debian 12 packages of these groups are missing.
# packages.sh --list GROUP...: only prints their names.
set -euo pipefail

declare -A groups=(
  [build]="ca-certificates cmake g++ libboost1.81-dev libcereal-dev libcurl4-openssl-dev libdlpack-dev libedit-dev
           libfmt-dev libgloo-dev libhwloc-dev libjs-markdown-it libonig-dev libsentencepiece-dev libsimdjson-dev
           libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev make ninja-build nlohmann-json3-dev
           node-prismjs patch pkgconf prometheus-cpp-dev"
  [test]="libboost-context1.81-dev libgmock-dev libgtest-dev libjemalloc2 openssl python3 python3-jsonschema
          python3-numpy python3-pytest python3-pytest-xdist python3-rfc3987"
  [demo]="curl python3"
  [browser]="chromium chromium-driver python3-selenium"
  [emulator]="cpio g++-aarch64-linux-gnu genisoimage qemu-user"
  [bochs]="bochs bochs-term bochsbios busybox-static isolinux linux-image-cloud-amd64/trixie-backports
           syslinux-common vgabios"
  [fuzz]="clang-19 libclang-rt-19-dev"
  [package]="dpkg-dev file python3-dev"
  [install]="debootstrap git"
  [venv]="python3-venv"
  [lint]="clang-format-19 clang-tidy-19 shellcheck"
)

if [[ ${1:-} == --list ]]; then
  for group in "${@:2}"; do xargs -n 1 <<<"${groups[$group]}"; done
  exit
fi

exec >&2 # venv.sh's callers read its standard output
[[ -z ${SKIP_PACKAGES:-} ]] || exit 0
if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian, so packages are not checked; $0 lists what is needed."
  exit 0
fi

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    status=$(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null || true)
    [[ $status == *[ih]"i "* ]] || missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0

give_up() {
  echo "$1 To install the missing packages, run this as root:"
  echo "  apt-get update && apt-get install --no-install-recommends ${missing[*]}"
  echo "(If you have their contents from elsewhere, pass SKIP_PACKAGES=1.)"
  exit 1
}

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
if ((EUID != 0)); then
  command -v sudo >/dev/null || give_up "There is no sudo here."
  apt=(sudo "${apt[@]}")
fi
echo "Installing ${missing[*]}"
{ "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${missing[@]}"; } ||
  give_up "That did not work."
