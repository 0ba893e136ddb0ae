#include "checkpoint/tensor_store.h"

#include <algorithm>
#include <future>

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
  constexpr std::size_t kMostReaders = 64;
  // Headers are most of what opening a large model costs, in parsing and in waiting for the disk.
  std::vector<std::future<std::vector<Tensor>>> headers;
  for (const fs::path& file : find_weight_files(folder_, preferred_stem)) {
    if (headers.size() >= kMostReaders) headers[headers.size() - kMostReaders].wait();
    headers.push_back(std::async(std::launch::async, open_safetensors, file));
  }
  for (auto& header : headers) {
    for (Tensor& tensor : header.get()) {
      Tensor& slot = tensors_[tensor.name].tensor;
      if (slot.file) tensor.reject(fmt::format("is also in {}", slot.file->path().filename().string()));
      slot = std::move(tensor);
    }
  }
}

const Tensor& TensorStore::take(const std::string& name) {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) fail("{}: tensor {} is missing", folder_.string(), name);
  entry->second.taken = true;
  return entry->second.tensor;
}

const Tensor& TensorStore::take(const std::string& name, const Shape& shape) {
  const Tensor& tensor = take(name);
  tensor.expect_shape(shape);
  return tensor;
}

void TensorStore::set_aside(const std::string& name) {
  if (const auto entry = tensors_.find(name); entry != tensors_.end()) entry->second.taken = true;
}

void TensorStore::set_aside_under(const std::string& prefix) {
  for (auto entry = tensors_.lower_bound(prefix); entry != tensors_.end() && entry->first.starts_with(prefix);
       ++entry) {
    entry->second.taken = true;
  }
}

std::vector<const Tensor*> TensorStore::under(const std::string& prefix) const {
  std::vector<const Tensor*> tensors;
  for (auto entry = tensors_.lower_bound(prefix); entry != tensors_.end() && entry->first.starts_with(prefix);
       ++entry) {
    tensors.push_back(&entry->second.tensor);
  }
  return tensors;
}

std::vector<const Tensor*> TensorStore::untaken() const {
  std::vector<const Tensor*> tensors;
  for (const auto& [name, entry] : tensors_) {
    if (!entry.taken) tensors.push_back(&entry.tensor);
  }
  return tensors;
}

}  // namespace moesaic
