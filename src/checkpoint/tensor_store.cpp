#include "checkpoint/tensor_store.h"

#include <algorithm>
#include <array>
#include <future>

#include "checkpoint/weight_files.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

// Headers are most of what opening a large model costs, in parsing and in waiting for the disk.
std::vector<std::future<std::vector<Tensor>>> read_headers(const std::vector<fs::path>& files,
                                                           Evidence evidence) {
  constexpr std::size_t kMaxReaders = 64;
  std::vector<std::future<std::vector<Tensor>>> headers;
  for (const fs::path& file : files) {
    if (headers.size() >= kMaxReaders) headers[headers.size() - kMaxReaders].wait();
    headers.push_back(std::async(std::launch::async, open_safetensors, file, evidence));
  }
  return headers;
}

constexpr std::array kModelRoots{"model.", "lm_head.", "mtp.", "language_model.", "rot.weight"};

// An adapter's tensors, and some of a separate draft model's, have names that no model has.
bool belongs_to_a_model(const Tensor& tensor) {
  const std::string& name = tensor.name;
  const auto is_under = [&](const char* root) { return name.starts_with(root); };
  return std::ranges::any_of(kModelRoots, is_under) && name.find(".lora_") == name.npos;
}

// The shards of one set have the same name up to their number.
std::string set_of(const Tensor& tensor) {
  const std::string name = tensor.file->path().filename().string();
  const std::size_t of = name.rfind("-of-");
  return of == std::string::npos ? name : name.substr(0, name.find_last_not_of("0123456789", of - 1) + 1);
}

}  // namespace

TensorStore::TensorStore(fs::path folder, std::string_view preferred_stem, Evidence evidence)
    : folder_(std::move(folder)), evidence_(evidence) {
  const WeightFiles files = find_weight_files(folder_, preferred_stem);
  add_main_files(files.main, files.index);
  add_other_files(files.others);
}

TensorStore::TensorStore(const fs::path& config_file, AssumedTypes types)
    : evidence_(Evidence::Config),
      assumed_types_(std::move(types)),
      config_file_(std::make_shared<const MappedFile>(config_file)) {}

Tensor& TensorStore::assume(const std::string& name) {
  const bool is_scale = name.find("_scale") != name.npos || name.ends_with(".scale");
  Tensor& tensor = assumed_[name];
  tensor.name = name;
  tensor.dtype = is_scale ? assumed_types_.scales : assumed_types_.floats;
  tensor.file = config_file_;
  tensor.evidence = Evidence::Config;
  return tensor;
}

void TensorStore::add_main_files(const std::vector<fs::path>& files, const std::optional<fs::path>& index) {
  std::optional<WeightMap> weight_map;  // The map is read only if a tensor is in two files.
  for (auto& header : read_headers(files, evidence_)) {
    for (Tensor& tensor : header.get()) {
      Tensor& slot = tensors_[tensor.name].tensor;
      if (slot.file) {
        if (index && !weight_map) weight_map = read_weight_map(*index);
        if (!weight_map || !weight_map->contains(tensor.name))
          tensor.reject(fmt::format("is also in {}", slot.file->path().filename().string()));
        if (tensor.file->path() != index->parent_path() / weight_map->at(tensor.name)) continue;
      }
      slot = std::move(tensor);
    }
  }
}

// A set of files that repeats a layer's tensor is another copy of the model, such as its float original, and
// none of it is taken. Any other adds the tensors that are new, as a draft layer in a file of its own does.
void TensorStore::add_other_files(const std::vector<fs::path>& files) {
  std::map<std::string, std::vector<Tensor>> sets;
  for (auto& header : read_headers(files, evidence_)) {
    try {
      for (Tensor& tensor : header.get()) sets[set_of(tensor)].push_back(std::move(tensor));
    } catch (const Error& fault) {
      log::warning("{}; the checkpoint is opened without this file", fault.what());
    }
  }
  const auto repeats_a_layer = [&](const Tensor& tensor) {
    return tensor.name.find("model.layers.") != std::string::npos && has(tensor.name);
  };
  for (const auto& [name, tensors] : sets) {
    if (!std::ranges::all_of(tensors, belongs_to_a_model) || std::ranges::any_of(tensors, repeats_a_layer))
      continue;
    for (const Tensor& tensor : tensors) tensors_.try_emplace(tensor.name, Entry{tensor});
  }
}

const Tensor* TensorStore::find(const std::string& name) const {
  const auto entry = tensors_.find(name);
  return entry != tensors_.end() ? &entry->second.tensor : nullptr;
}

const Tensor& TensorStore::take(const std::string& name) {
  if (is_assumed()) return assume(name);
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) fail("{}: tensor {} is missing", folder_.string(), name);
  entry->second.taken = true;
  return entry->second.tensor;
}

const Tensor& TensorStore::take(const std::string& name, const Shape& shape) {
  if (is_assumed()) assume(name).shape = shape;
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
