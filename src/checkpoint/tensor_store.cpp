#include "checkpoint/tensor_store.h"

#include <algorithm>

#include "core/error.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> find_weight_files(const fs::path& folder, std::string_view preferred_stem) {
  const auto is_index = [](const fs::path& file) {
    return file.string().ends_with(".safetensors.index.json");
  };
  const auto is_other = [&](const fs::path& file) {
    return !file.filename().string().starts_with(preferred_stem);
  };
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    // macOS leaves a hidden "._" twin of each file on a foreign disk.
    if (file.filename().string().starts_with('.')) continue;
    if (file.extension() == ".safetensors" || is_index(file)) files.push_back(file);
  }
  if (files.empty()) fail("{}: no weights here: expected {}*.safetensors", folder.string(), preferred_stem);
  if (!std::ranges::all_of(files, is_other)) std::erase_if(files, is_other);
  std::ranges::sort(files);

  const auto index = std::ranges::find_if(files, is_index);
  if (index == files.end()) return files;
  if (const auto second = std::find_if(index + 1, files.end(), is_index); second != files.end()) {
    fail("{}: both {} and {} list weights; keep one", folder.string(), index->filename().string(),
         second->filename().string());
  }
  return read_shard_index(*index);
}

}  // namespace

TensorStore::TensorStore(fs::path folder, std::string_view preferred_stem) : folder_(std::move(folder)) {
  for (const fs::path& file : find_weight_files(folder_, preferred_stem)) {
    for (const Tensor& tensor : open_safetensors(file)) {
      const auto [entry, added] = tensors_.try_emplace(tensor.name, tensor);
      if (!added) tensor.reject(fmt::format("is also in {}", entry->second.file->path().filename().string()));
      // Old checkpoints store the rotary frequencies, which follow from the config.
      if (!tensor.name.ends_with("rotary_emb.inv_freq")) untaken_.insert(entry->first);
    }
  }
}

const Tensor& TensorStore::take(const std::string& name) {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) fail("{}: tensor {} is missing", folder_.string(), name);
  untaken_.erase(name);
  return entry->second;
}

const Tensor& TensorStore::take(const std::string& name, const Shape& shape) {
  const Tensor& tensor = take(name);
  if (tensor.shape != shape) {
    tensor.reject(
        fmt::format("has shape {}, but config.json calls for {}", to_string(tensor.shape), to_string(shape)));
  }
  return tensor;
}

void TensorStore::check_all_taken() const {
  if (untaken_.empty()) return;
  const std::string others =
      untaken_.size() > 1 ? fmt::format(", and so are {} more", untaken_.size() - 1) : "";
  tensors_.at(std::string(*untaken_.begin())).reject("is unexpected for this model" + others);
}

}  // namespace moesaic
