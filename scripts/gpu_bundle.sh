#!/usr/bin/env bash
# Builds what gpu_check.sh runs into $BUILD/gpu-bundle.tar.xz, with every library but glibc and the driver. With a
# copy of the checkout, it works on any x86-64 Linux whose glibc is no older than this one's.
set -euo pipefail

if ! command -v nvcc >/dev/null; then
  echo "nvcc is not on the PATH. To check a bundle that was built elsewhere, pass PREBUILT=1." >&2
  exit 1
fi
scripts/packages.sh build test
scripts/build.sh moesaic backend_cuda_test gpu_layers -- -DMOESAIC_TESTS=ON -DMOESAIC_CUDA=ON

bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT
mkdir "$bundle/lib" "$bundle/bin"
for program in moesaic tests/backend_cuda_test gpu_layers; do
  strip -o "$bundle/bin/${program##*/}" "$BUILD/$program"
done
ldd "$bundle"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ { print $3 }' | sort -u |
  xargs cp --dereference --target-directory="$bundle/lib"
# The programs share most of their code, which only a large dictionary finds.
tar -c -I 'xz --lzma2=preset=4,dict=64MiB' -f "$BUILD/gpu-bundle.tar.xz" -C "$bundle" bin lib
du -h "$BUILD/gpu-bundle.tar.xz"
bytes=$({ git ls-files -z && printf '%s\0' "$BUILD/gpu-bundle.tar.xz"; } | du -cb --files0-from=- | tail -1 | cut -f1)
echo "With the checkout, that is $((bytes >> 20)) MiB."
if ((bytes >= 64 << 20)); then
  echo "The bundle and the checkout must stay under 64 MiB together." >&2
  exit 1
fi
