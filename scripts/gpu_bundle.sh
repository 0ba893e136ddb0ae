#!/usr/bin/env bash
# Builds what gpu_check.sh runs into $BUILD/gpu-bundle.tar.gz, with every library but glibc and the driver. With a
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
tar -czf "$BUILD/gpu-bundle.tar.gz" -C "$bundle" bin lib
du -h "$BUILD/gpu-bundle.tar.gz"
if (($(stat -c %s "$BUILD/gpu-bundle.tar.gz") > 48 << 20)); then
  echo "The bundle is over 48 MiB. With the checkout, it must stay under 64." >&2
  exit 1
fi
