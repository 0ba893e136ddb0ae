#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>

#include "program/ops.h"

namespace moesaic {

// Where the time of some replays went.
struct Profile {
  // By kind_of() an op, as the mean over the threads.
  std::map<std::string_view, double> seconds;
  // Likewise, waiting for other threads.
  double waiting_seconds = 0;
  std::int64_t barriers = 0;
};

inline constexpr std::string_view kAttentionKind = "attention";
inline constexpr std::string_view kRowOpsKind = "row ops";

// Such as "expert gate and up". The text is static.
std::string_view kind_of(const Op& op);
// A chain is timed as a whole, under the first of its ops that has a kind of its own.
std::string_view kind_of(std::span<const Op> chain);

}  // namespace moesaic
