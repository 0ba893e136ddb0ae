#pragma once

#include <vector>

#include "program/weights/weight.h"

// These weights are worked out from another as they are read.
namespace moesaic {

// Row r is row `rows[r]` of `whole`. A read covers all that lies between the rows it wants, so neighbours
// should lie close together.
Weight select_rows(Weight whole, std::vector<int> rows);

// The parts must differ only in their names and rows.
Weight concat_rows(std::vector<Weight> parts);

// Each run of `run_rows` rows, an even number, gets its even rows first and then its odd ones.
Weight deinterleave_rows(Weight whole, int run_rows);

// Takes a float weight without a bias, and makes its in_place() one copy in memory that all its users share.
// Rows get there when they are first read in place, so it takes no memory if every user copies them out.
Weight held_in_memory(Weight floats);

// The weight must be float and have no bias. Every read covers the whole of it, so it should be small.
Weight transpose(Weight floats);

// The weight must be float and have no bias. A read covers the whole of its rows.
Weight slice_columns(Weight floats, int first, int count);

// Returns a float weight as it is, and any other as f16 on inputs that are neither reordered nor rounded. A
// bias may only be the one that makes up for the inputs' zero point, and goes away with it.
Weight dequantize(Weight weight);

}  // namespace moesaic
