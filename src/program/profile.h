#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>

#include "program/ops.h"

namespace moesaic {

// A profile shows where the time of some launches went. Times are means over the threads.
struct Profile {
  std::map<std::string_view, double> seconds;  // by kind_of() an op
  double waiting_seconds = 0;                  // spent waiting for other threads
  std::int64_t barriers = 0;
};

// The peaks are the best rates, per second, that a back end's kernels can reach on this machine.
struct Peaks {
  double read_bytes = 0;
  double int8_macs = 0;  // exact multiply-adds, by the instructions that the kernels use
  double float_macs = 0;
  double mx_macs = 0;  // on MX activations, for which an instruction set may have something faster
};

// A Profiler lets a back end measure itself, for `moesaic bench`.
class Profiler {
 public:
  // Launches add to the profile until this is called again with null.
  virtual void record_into(Profile* profile) = 0;
  // Measures each peak on this many threads, and keeps it if it is higher. It takes about a second, and 1 GiB
  // of memory meanwhile.
  virtual void raise_peaks(Peaks& peaks, int threads) const = 0;

 protected:
  ~Profiler() = default;
};

inline constexpr std::string_view kAttentionKind = "attention";
inline constexpr std::string_view kRowOpsKind = "row ops";

// Returns the label under which a profile lists the op, such as "expert gate and up". The text is static.
std::string_view kind_of(const Op& op);
// Ops that are timed together count under the first that has a kind of its own.
std::string_view kind_of(std::span<const Op> ops);

}  // namespace moesaic
