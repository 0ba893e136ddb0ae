#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "checkpoint/safetensors.h"
#include "checkpoint/writer/output_folder.h"

namespace moesaic {

struct TensorHeader {
  std::string name;
  std::string dtype;  // as safetensors spells it
  std::size_t element_bytes = 0;
  Shape shape;

  std::uint64_t bytes() const;
};

// Lays out every tensor first, so that their bytes can then come in any order, from any thread.
class SafetensorsWriter {
 public:
  // Writes the headers of `stem`.safetensors, or those of numbered shards and their index. Tensors fill the
  // shards in the order given, and one above `shard_bytes` gets a shard to itself.
  SafetensorsWriter(const OutputFolder& folder, const std::string& stem, std::vector<TensorHeader> tensors,
                    std::uint64_t shard_bytes);

  // `offset` counts from the tensor's start.
  void write(const std::string& tensor, std::uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  struct Place {
    std::string file;
    std::uint64_t offset = 0;
  };

  void begin_file(const std::string& file, std::vector<TensorHeader> tensors);

  const OutputFolder& folder_;
  std::unordered_map<std::string, Place> places_;
};

}  // namespace moesaic
