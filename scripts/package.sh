#!/usr/bin/env bash
# package.sh deb|tarball|wheel: writes that package into $BUILD/packages.
set -euo pipefail

packages=$(realpath --canonicalize-missing "$BUILD/packages")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$packages"
scripts/packages.sh build package

make_deb() {
  scripts/build.sh moesaic libmoesaic
  cpack --config "$BUILD/CPackConfig.cmake" -B "$stage"
  mv "$stage"/*.deb "$packages"
}

make_tarball() {
  scripts/build.sh moesaic launcher
  local name root library package
  name=moesaic-$("$BUILD/moesaic" --version | cut -d ' ' -f 2)-linux-$(uname -m)
  root=$stage/$name
  mkdir -p "$root"/{bin,lib,licenses}
  strip -o "$root/bin/moesaic" "$BUILD/launcher"
  strip -o "$root/lib/moesaic" "$BUILD/moesaic"
  for library in $(ldd "$BUILD/moesaic" | grep -o '/[^ ]*'); do
    cp --dereference "$library" "$root/lib"
    package=$({ dpkg-query --search "$library" "/usr$library" 2>/dev/null || true; } | tail -n 1 | cut -d : -f 1)
    cp "/usr/share/doc/$package/copyright" "$root/licenses/$package"
  done
  mv "$root"/lib/ld-linux* "$root/lib/ld.so"
  # The chat's line editor needs a UTF-8 locale, which a host without glibc lacks.
  install -D -m 644 {/usr,"$root"}/lib/locale/C.utf8/LC_CTYPE
  cp /usr/share/doc/libc-bin/copyright "$root/licenses/libc-bin"
  cp -r "$BUILD"/web-licenses/* "$root/licenses"
  if compgen -G "$BUILD/xgrammar-*/NOTICE" >/dev/null; then
    cat "$BUILD"/xgrammar-*/{NOTICE,LICENSE} >"$root/licenses/xgrammar"
  fi
  if compgen -G "$BUILD/nvidia_cutlass-*/LICENSE" >/dev/null; then
    cat "$BUILD"/nvidia_cutlass-*/LICENSE >"$root/licenses/cutlass"
  fi
  cp -r README.md CHANGELOG.md LICENSE docs packaging/{moesaic.service,config.yaml} "$root"
  cp --parents bench/README.md "$root"
  tar --create --gzip --owner 0 --group 0 --file "$packages/$name.tar.gz" --directory "$stage" "$name"
}

# auditwheel copies in the libraries that a machine without Debian's packages would lack.
make_wheel() {
  local venv
  venv=$(scripts/venv.sh wheel)
  CMAKE_BUILD_PARALLEL_LEVEL=$(scripts/jobs.sh) "$venv/bin/pip" wheel --no-deps --wheel-dir "$stage" \
    --config-settings "build-dir=$BUILD/wheel" .
  PATH=$venv/bin:$PATH auditwheel repair --wheel-dir "$packages" "$stage"/*.whl
}

"make_$1"
ls -sh "$packages"
