#!/usr/bin/env bash
# Prints how many compilers may run at once: $JOBS, or one per core as far as memory allows.
set -euo pipefail

bytes_per_job=$((2 << 30))
free_bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
# In a container, /proc/meminfo describes the host.
container_limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
if [[ $container_limit =~ ^[0-9]+$ ]] && ((container_limit < free_bytes)); then
  free_bytes=$container_limit
fi

cores=$(env -u OMP_NUM_THREADS nproc)
fitting=$((free_bytes / bytes_per_job))
echo "${JOBS:-$((fitting < 1 ? 1 : fitting < cores ? fitting : cores))}"
