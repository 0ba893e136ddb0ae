#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "program/ops.h"

namespace moesaic {

// Widths are counted up to this many threads.
inline constexpr int kMaxStageWidth = 1024;
inline constexpr int kProjectedCores = 64;

// A stage profile sums up the stages that have the same ops, in all layers. A stage's width is the number of
// threads that could each get a task, however many there are.
struct StageProfile {
  std::string name;
  bool streams_weights = false;
  int min_width = kMaxStageWidth;
  int max_width = 0;
  int min_projected_threads = kProjectedCores;  // that would get a task, of kProjectedCores
  // These times are the work of all threads together, without their waits.
  double seconds = 0;
  double serial_seconds = 0;     // at a width of 1
  double projected_seconds = 0;  // divided among the projected threads
};

// A profile shows where the time of some launches went.
struct Profile {
  int threads = 0;
  // These two are means over the threads.
  std::map<std::string_view, double> seconds;  // by kind_of() an op
  double waiting_seconds = 0;                  // spent waiting for other threads
  std::int64_t barriers = 0;
  std::vector<StageProfile> stages;  // in order of their first run
};

// This says how a back end reads weights that it uses once.
struct WeightStreaming {
  int streams = 1;
  std::size_t prefetch_bytes = 0;  // over all streams
  bool measured = false;           // or else these are defaults
};

// The peaks are the best rates, per second, that a back end's kernels can reach on this machine.
struct Peaks {
  double read_bytes = 0;
  double int8_macs = 0;  // exact multiply-adds, by the instructions that the kernels use
  double float_macs = 0;
  double bf16_macs = 0;       // the same as float_macs, unless the instruction set has bf16 products
  double attention_macs = 0;  // the same as float_macs, unless attention multiplies 16-bit operands
};

// A Profiler lets a back end measure itself, for `moesaic bench`.
class Profiler {
 public:
  // Launches add to the profile until this is called again with null.
  virtual void record_into(Profile* profile) = 0;
  // Measures each peak on this many threads. It takes about a second, and 1 GiB of memory meanwhile.
  virtual Peaks measure_peaks(int threads) const = 0;
  virtual WeightStreaming weight_streaming() const = 0;

 protected:
  ~Profiler() = default;
};

inline constexpr std::string_view kAttentionKind = "attention";
inline constexpr std::string_view kRowOpsKind = "row ops";

// Returns the label under which a profile lists the op, such as "expert gate and up". The text is static.
std::string_view kind_of(const Op& op);
// Ops that are timed together count under the first that has a kind of its own.
std::string_view kind_of(std::span<const Op* const> ops);
// Returns a name such as "q_proj, k_proj, v_proj", which is the same in every layer.
std::string stage_name(std::span<const Op* const> ops, std::span<const Buffer> buffers);

}  // namespace moesaic
