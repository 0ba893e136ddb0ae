#include "cluster/weight_checksums.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "checkpoint/dialects/dialect.h"
#include "checkpoint/tensor_store.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/threads/thread_pool.h"
#include "engine/startup/devices.h"

namespace moesaic {
namespace {

// A thread reads and hashes this much at a time, which stays in its cache.
constexpr std::size_t kHashedPieceBytes = 512 << 10;
// Each sample may cost a seek, which takes longer than reading it.
constexpr std::size_t kMaxSamples = 2048;
constexpr std::size_t kSampleBytes = 64 << 10;

// An Extent is a byte range of a tensor, and gets one checksum.
struct Extent {
  std::string name;
  const Tensor* tensor;
  std::size_t first, bytes;
};

std::size_t stored_bytes(const Tensor& tensor) { return tensor.size() * tensor.element_bytes(); }

// Returns a prefix such as "model.layers.3.", or an empty one for a tensor outside the numbered layers.
std::string_view numbered_layer(std::string_view name) {
  constexpr std::string_view kLayers = "model.layers.";
  return name.starts_with(kLayers) ? name.substr(0, name.find('.', kLayers.size()) + 1) : "";
}

// Every node rounds the inputs for an expert, and so reads these parts of it.
bool describes_inputs(std::string_view part) { return part.starts_with("input_") || part.ends_with("g_idx"); }

// A whole expert lies on one node, and a draft layer that takes no matrix lies on none. An n-gram table is
// too large to read whole.
std::vector<Extent> common_tensors(TensorStore& store, const std::vector<TakenMatrix>& matrices,
                                   bool expert_parallel) {
  std::set<std::string_view> used_layers{""};
  std::set<std::string_view> held_alone;
  for (const TakenMatrix& matrix : matrices) {
    used_layers.insert(numbered_layer(matrix.name));
    if (matrix.role != MatrixRole::OnDisk && (!expert_parallel || matrix.role != MatrixRole::Expert))
      continue;
    held_alone.insert(matrix.name);
    const std::string prefix = LayerTensors(store, matrix.name, matrix.shape).name_of("");
    for (const Tensor* tensor : store.under(prefix)) {
      if (!describes_inputs(std::string_view(tensor->name).substr(prefix.size())))
        held_alone.insert(tensor->name);
    }
  }
  std::vector<Extent> extents;
  for (const Tensor* tensor : store.untaken()) {
    if (used_layers.contains(numbered_layer(tensor->name)) && !held_alone.contains(tensor->name))
      extents.push_back({"tensor " + tensor->name, tensor, 0, stored_bytes(*tensor)});
  }
  return extents;
}

void add_samples(std::vector<Extent>& extents, const std::vector<const Tensor*>& tensors) {
  const std::size_t count = std::min(tensors.size(), kMaxSamples);
  for (std::size_t sample = 0; sample < count; ++sample) {
    const Tensor* tensor = tensors[sample * tensors.size() / count];
    const std::size_t bytes = std::min(stored_bytes(*tensor), kSampleBytes);
    extents.push_back(
        {"a sample of tensor " + tensor->name, tensor, (stored_bytes(*tensor) - bytes) / 2, bytes});
  }
}

// A checksum is the hash of its pieces' hashes, so it depends on neither the threads nor the files.
control::NamedValues hash_extents(const std::vector<Extent>& extents, int threads,
                                  const std::function<void()>& watch) {
  std::vector<std::size_t> first_pieces{0};
  for (const Extent& extent : extents)
    first_pieces.push_back(first_pieces.back() + ceil_div(extent.bytes, kHashedPieceBytes));

  std::vector<XXH64_hash_t> hashes(first_pieces.back());
  std::vector<std::vector<std::byte>> buffers(threads);
  ThreadPool(threads).for_each(hashes.size(), [&](std::size_t piece, int thread) {
    watch();
    const auto index = std::ranges::upper_bound(first_pieces, piece) - first_pieces.begin() - 1;
    const Extent& extent = extents[index];
    const std::size_t start = (piece - first_pieces[index]) * kHashedPieceBytes;
    const std::size_t bytes = std::min(kHashedPieceBytes, extent.bytes - start);
    std::vector<std::byte>& buffer = buffers[thread];
    buffer.resize(kHashedPieceBytes);
    extent.tensor->file->read(extent.tensor->offset + extent.first + start, bytes, buffer.data());
    hashes[piece] = XXH3_64bits(buffer.data(), bytes);
  });

  control::NamedValues checksums;
  for (std::size_t index = 0; index < extents.size(); ++index) {
    const std::size_t pieces = first_pieces[index + 1] - first_pieces[index];
    const XXH64_hash_t hash = XXH3_64bits(hashes.data() + first_pieces[index], pieces * sizeof(XXH64_hash_t));
    checksums.emplace_back(extents[index].name, fmt::format("{:016x}", hash));
  }
  return checksums;
}

}  // namespace

void WeightChecksums::expect_unchanged() const {
  for (const auto& file : files) {
    FileStatus known = file->status_when_opened();
    const FileChange change = file->change_since(known);
    if (change == FileChange::Contents || change == FileChange::CtimeOnly || !file->is_at_its_path())
      fail("{}: the file changed after it was hashed for the other nodes; start again",
           file->path().string());
  }
}

WeightChecksums weight_checksums(const std::filesystem::path& folder, const Config& config,
                                 const std::vector<TakenMatrix>& matrices, const EngineOptions& options,
                                 const std::function<void()>& watch) {
  TensorStore store(folder, detect_dialect(folder, config)->file_stem());
  std::vector<Extent> extents;
  if (options.parallel.shares_the_model()) {
    extents = common_tensors(store, matrices, options.parallel.expert_parallel);
    std::size_t bytes = 0;
    for (const Extent& extent : extents) bytes += extent.bytes;
    log::info("Hashing the {} tensors ({}) that other nodes use too", extents.size(),
              format_file_size(bytes));
  }
  add_samples(extents, store.untaken());
  WeightChecksums checksums{hash_extents(extents, thread_count(options), watch)};
  for (const Extent& extent : extents) checksums.files.insert(extent.tensor->file);
  return checksums;
}

}  // namespace moesaic
