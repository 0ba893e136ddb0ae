#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "checkpoint/writer/recipe.h"

namespace moesaic {

struct WriteOptions {
  Recipe recipe;
  std::uint64_t shard_bytes = 4'000'000'000;
  int threads = 1;
  // This is called often, from any thread. Once it returns true, the work ends with an Error.
  std::function<bool()> interrupted;
};

// Throws the Errors that write_quantized() would throw before it reads a weight, and leaves `out` as it was.
void check_quantizable(const std::filesystem::path& model, const std::vector<TakenMatrix>& matrices,
                       const std::filesystem::path& out, const Recipe& recipe);

// Quantizes the float or MXFP4 checkpoint in `model`, from which its architecture took `matrices`, into a
// ModelSlim 1.0.0 checkpoint in `out`. The bytes do not depend on the threads. After an Error, `out` is as it
// was.
void write_quantized(const std::filesystem::path& model, const std::vector<TakenMatrix>& matrices,
                     const std::filesystem::path& out, const WriteOptions& options);

}  // namespace moesaic
