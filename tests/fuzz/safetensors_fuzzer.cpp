#include "checkpoint/safetensors.h"
#include "fuzz/fuzzing.h"

// The input is a safetensors file, or an index of such files.
void moesaic::fuzz(std::string_view input) {
  static const test::ScratchFolder folder;
  const std::filesystem::path path = folder.write("input", input);
  tolerate([&] { read_shard_index(path); });
  for (const Tensor& tensor : open_safetensors(path)) {
    tolerate([&] {
      require(tensor.offset + tensor.size() * tensor.element_bytes() <= input.size());
      tensor.read_floats(0, tensor.size());
    });
  }
}
