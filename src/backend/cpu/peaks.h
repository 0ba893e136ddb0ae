#pragma once

#include "backend/cpu/kernels/kernel_set.h"

namespace moesaic::cpu {

// What some threads of this machine can do at best, per second.
struct Peaks {
  double read_bytes = 0;
  double int8_macs = 0;  // exact multiply-adds, by the instructions that the kernels use
  double float_macs = 0;
  double mx_macs = 0;  // on MX activations, for which a set may have something faster
};

// Measures each peak, and keeps it if it is higher. Takes about a second, and 1 GiB of memory meanwhile.
void raise_peaks(Peaks& peaks, const KernelSet& kernels, int threads);

}  // namespace moesaic::cpu
