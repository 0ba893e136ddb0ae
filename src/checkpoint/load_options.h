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

// A matrix's role decides how a scheme quantizes it.
enum class MatrixRole {
  Embedding,
  Head,
  Router,
  Dense,  // a projection of attention or of an MLP
  Expert,
  KeptFloat,  // a projection that is small, or that vllm-ascend takes only in float
  Grouped,    // Each group of heads has its own rows, and vllm-ascend takes them only in float or in FP8.
  Absorbed,   // This one is dequantized if need be, since part of it is applied transposed.
  OnDisk,     // a shard of an n-gram table, which is never loaded
};

// Describes a matrix that a model took from its checkpoint.
struct TakenMatrix {
  std::string name;  // of the tensor
  Shape shape;       // in weights, however they are packed
  MatrixRole role;
  Weight weight;  // as it will run; one that stays on disk cannot be read through this
  // The type is in the dialect's words, such as "W8A8_DYNAMIC", "pack-quantized" or "BF16". It is empty if
  // the matrix is at fault.
  std::string stored_type;
  std::string dialect;  // such as "float", "ModelSlim" or "compressed-tensors"
};

struct LoadOptions {
  std::optional<std::string> quantization;  // --quantization
  std::optional<FloatType> dtype;           // --dtype
  // If true, the model records the checkpoint's draft layer too, if it has one. Otherwise that layer's
  // tensors stay unread.
  bool draft_layer = false;
  // If true, the model takes even the matrices that would not run, so that the checkpoint can be written out
  // whole.
  bool every_matrix = false;
  // If true, the embeddings stay in their files. Otherwise the ranks share one copy in memory.
  bool map_embeddings = false;
  // With Evidence::Config, the path of a config file takes the place of the checkpoint's folder.
  Evidence evidence = Evidence::Files;
  // If this list is given, it gets the files that hold the tensors.
  std::vector<std::shared_ptr<const MappedFile>>* files = nullptr;
  // If this list is given, it gets each matrix in the order taken.
  std::vector<TakenMatrix>* matrices = nullptr;
  // If this handle collects faults, opening goes on past a setting that is not supported, and gives a tensor
  // at fault a stand-in that must not be read.
  Diagnostics diagnostics;
};

}  // namespace moesaic
