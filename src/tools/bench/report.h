#pragma once

#include <string>

#include "tools/bench/benchmark.h"

namespace moesaic {

// These return what `moesaic bench` prints, without the final newline.
std::string to_text(const BenchmarkReport& report);
std::string to_json(const BenchmarkReport& report);

}  // namespace moesaic
