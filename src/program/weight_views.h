#pragma once

#include <vector>

#include "program/weight.h"

// Weights that are worked out from another as they are read.
namespace moesaic {

// Row r is row `rows[r]` of `whole`. A read covers all that lies between the rows it wants, so neighbours
// should lie close together.
Weight select_rows(Weight whole, std::vector<int> rows);

// For a float weight without a bias. Every read covers the whole of it, so it should be small.
Weight transpose(Weight floats);

// A float weight as it is; any other as f16, on inputs that are neither reordered nor rounded. A bias may
// only be the one that makes up for the inputs' zero point, and goes away with it.
Weight dequantize(Weight weight);

}  // namespace moesaic
