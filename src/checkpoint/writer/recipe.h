#pragma once

#include <string>
#include <vector>

#include "checkpoint/schemes.h"

namespace moesaic {

struct Recipe {
  Scheme scheme;
  // These shell patterns name the layers that stay float, such as "*.down_proj".
  std::vector<std::string> skip;
};

// Takes a model's matrices, and gives them unfused, under their Hugging Face names. An n-gram table is left
// out, since its tensors are copied.
std::vector<TakenMatrix> unfuse_matrices(const std::vector<TakenMatrix>& sources);

// Gives the matrices to write: those of unfuse_matrices(), which now quantize as they are read. A skipped
// layer takes along those that vLLM fuses it with. Throws an Error for a pattern that matches no layer, and
// if nothing is left to quantize.
std::vector<TakenMatrix> apply_recipe(const Recipe& recipe, const std::vector<TakenMatrix>& sources);

// Appends a tensor that is no matrix, such as a norm or a bias, under the names that match apply_recipe's.
void unfuse_vector(const Tensor& vector, std::vector<Tensor>& unfused);

// Returns warnings where the result of apply_recipe is not what its user may expect, such as what vllm-ascend
// does not load.
std::vector<std::string> find_caveats(const Recipe& recipe, const std::vector<TakenMatrix>& matrices,
                                      const std::vector<Tensor>& copied);

// Returns a tensor's name without ".weight".
std::string layer_of(const std::string& tensor);

}  // namespace moesaic
