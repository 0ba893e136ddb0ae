#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/load_options.h"

namespace moesaic {

// A way to quantize a float model, while loading it or for writing it out.
struct Scheme {
  std::string_view name;
};

std::optional<Scheme> find_scheme(std::string_view name);
// Separated by commas.
std::string scheme_names();

// A weight that quantizes `floats` as it is read; or `floats` itself, if the scheme leaves it alone.
Weight apply_scheme(const Scheme& scheme, Weight floats, MatrixRole role);

}  // namespace moesaic
