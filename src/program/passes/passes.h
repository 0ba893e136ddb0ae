#pragma once

#include <limits>

#include "program/program.h"

// These passes rewrite a program. Only the first changes any bit of a result.
namespace moesaic {

// Gives this type to every buffer of RowFormat::Float. Every back end runs it first, with the type that it
// computes in. A buffer that the model or the host gave a type keeps it.
void assign_types(Program& program, FloatType type);

// Replaces a gated activation, its gate and up matmuls, and the quantization of its result with one
// GatedMatmul, where the values between them are f32. `activations` are those that the back end has fused
// kernels for. A dense layer's rows that are wider than `max_dense_width` keep their own Quantize op.
void fuse_gated_matmuls(Program& program, const std::vector<BinaryKind>& activations = {BinaryKind::SwiGlu},
                        int max_dense_width = std::numeric_limits<int>::max());

// Makes one matmul of those that have the same input and format, such as the projections of queries, keys and
// values, and slices their results out of its own.
void merge_matmuls(Program& program);

// Lets each attention op quantize its own output, if a Quantize op of its graph does so.
void fuse_attention_quantization(Program& program);
// Lets each Route op sort its pairs, if a GroupByExpert op of its graph does so.
void fuse_grouping(Program& program);

// If the graph ends by gathering the rows that are wanted, moves that gather up to where the last keys and
// values have been computed. The rest of the last layer then runs on the wanted rows alone, which changes no
// bit.
void skip_unread_rows(Program& program, GraphId graph);

}  // namespace moesaic
