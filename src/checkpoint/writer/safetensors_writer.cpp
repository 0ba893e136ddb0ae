#include "checkpoint/writer/safetensors_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/arithmetic.h"
#include "core/json.h"

namespace moesaic {
namespace {

std::vector<std::vector<TensorHeader>> fill_shards(std::vector<TensorHeader> tensors,
                                                   std::uint64_t shard_bytes) {
  std::vector<std::vector<TensorHeader>> shards;
  std::uint64_t filled = 0;
  for (TensorHeader& tensor : tensors) {
    filled += tensor.bytes();
    if (shards.empty() || filled > shard_bytes) {
      shards.emplace_back();
      filled = tensor.bytes();
    }
    shards.back().push_back(std::move(tensor));
  }
  return shards;
}

}  // namespace

std::uint64_t TensorHeader::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{element_bytes}, std::multiplies{});
}

SafetensorsWriter::SafetensorsWriter(const OutputFolder& folder, const std::string& stem,
                                     std::vector<TensorHeader> tensors, std::uint64_t shard_bytes)
    : folder_(folder) {
  std::vector<std::vector<TensorHeader>> shards = fill_shards(std::move(tensors), shard_bytes);
  if (shards.size() == 1) {
    begin_file(stem + ".safetensors", std::move(shards.front()));
    return;
  }
  SortedJson index;
  std::uint64_t total_bytes = 0;
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string file = fmt::format("{}-{:05}-of-{:05}.safetensors", stem, shard + 1, shards.size());
    for (const TensorHeader& tensor : shards[shard]) {
      index["weight_map"][tensor.name] = file;
      total_bytes += tensor.bytes();
    }
    begin_file(file, std::move(shards[shard]));
  }
  index["metadata"]["total_size"] = total_bytes;
  folder_.write(stem + ".safetensors.index.json", index.dump(2) + '\n');
}

void SafetensorsWriter::begin_file(const std::string& file, std::vector<TensorHeader> tensors) {
  // The format allows no gaps. Wide elements go first, after a padded header, and so all are aligned.
  std::ranges::stable_sort(tensors, std::greater{}, &TensorHeader::element_bytes);
  SortedJson header;
  header["__metadata__"]["format"] = "pt";
  std::uint64_t offset = 0;
  for (const TensorHeader& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    places_[tensor.name] = {file, offset};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  const auto length = round_up<std::uint64_t>(text.size(), sizeof(std::uint64_t));
  text.resize(length, ' ');
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  folder_.write(file, text);
  for (const TensorHeader& tensor : tensors) places_[tensor.name].offset += text.size();
}

void SafetensorsWriter::write(const std::string& tensor, std::uint64_t offset,
                              std::span<const std::byte> bytes) const {
  const Place& place = places_.at(tensor);
  folder_.write(place.file, place.offset + offset, bytes);
}

}  // namespace moesaic
