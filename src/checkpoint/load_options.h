#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "core/diagnostics.h"
#include "core/float_type.h"
#include "program/weights/weight.h"

namespace moesaic {

// What a matrix is for, which decides how a scheme quantizes it.
enum class MatrixRole {
  Embedding,
  Head,
  Router,
  Dense,  // a projection of attention or of an MLP
  Expert,
  KeptFloat,  // a projection that vllm-ascend takes only in float
  Absorbed,   // likewise, but it is also dequantized if need be, since part of it is applied transposed
};

// A matrix that a model took from its checkpoint.
struct TakenMatrix {
  std::string name;  // of the tensor
  Shape shape;       // in weights, however they are packed
  MatrixRole role;
  Weight weight;  // as it will run
  // In its dialect's words, such as "W8A8_DYNAMIC", "pack-quantized" or "BF16". Empty if it is at fault.
  std::string stored_type;
  std::string dialect;  // "float", "ModelSlim", "compressed-tensors", "fp8" or "mxfp8"
};

struct LoadOptions {
  std::optional<std::string> quantization;  // the flag of that name
  std::optional<FloatType> dtype;           // likewise
  // Records the checkpoint's draft layer too, and fails if it has none. Otherwise its tensors stay unread.
  bool draft_layer = false;
  // Takes even the matrices that would not run, so that the checkpoint can be written out whole.
  bool every_matrix = false;
  // Leaves the embeddings in their files. Otherwise the ranks share one copy in memory.
  bool map_embeddings = false;
  // If given, it gets the files that hold the tensors.
  std::vector<std::shared_ptr<const MappedFile>>* files = nullptr;
  // If given, it gets each matrix in the order taken.
  std::vector<TakenMatrix>* matrices = nullptr;
  // If it collects the faults of single tensors, opening goes on with stand-ins that must not be read.
  Diagnostics diagnostics;
};

}  // namespace moesaic
