#include "checkpoint/writer/writer.h"

#include <algorithm>
#include <mutex>

#include "checkpoint/dialects/dialect.h"
#include "checkpoint/side_tensors.h"
#include "checkpoint/writer/group_comparison.h"
#include "checkpoint/writer/side_files.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/threads/thread_pool.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

// A thread holds about this many weights at a time.
constexpr int kWeightsPerChunk = 1 << 19;
constexpr std::uint64_t kCopiedPieceBytes = std::uint64_t{1} << 20;

void check_float(const fs::path& model, const std::vector<TakenMatrix>& matrices) {
  if (const std::string& dialect = matrices.front().dialect; !accepts_schemes(dialect))
    fail("{} is already quantized ({}); start from the float model", model.string(), dialect);
}

void check_outside(const fs::path& model, const fs::path& out) {
  for (fs::path folder = fs::weakly_canonical(fs::absolute(out)); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (fs::exists(folder) && fs::equivalent(folder, model))
      fail("{} is within the model's own folder, which is never written to", out.string());
  }
}

// Returns all that is not a matrix of the language model: norms, biases, DeltaNet's filters and gates, an
// n-gram table and a vision tower.
std::vector<Tensor> find_copied_tensors(const fs::path& model, const std::vector<TakenMatrix>& matrices) {
  TensorStore store(model, make_float_dialect()->file_stem());
  for (const TakenMatrix& matrix : matrices) {
    if (matrix.role == MatrixRole::OnDisk) continue;
    const LayerTensors layer(store, matrix.name, matrix.shape);
    layer.set_aside({"weight", "weight_blocks", "weight_scales", layer.scale_part()});
    if (matrix.weight->info().has_bias) layer.set_aside({"bias"});
  }
  std::vector<Tensor> copied;
  for (const Tensor* tensor : store.untaken()) {
    if (!classify_side_tensor(tensor->name)) unfuse_vector(*tensor, copied);
  }
  return copied;
}

std::vector<WeightLayout> lay_out(const std::vector<TakenMatrix>& matrices) {
  std::vector<WeightLayout> layouts;
  layouts.reserve(matrices.size());
  for (const TakenMatrix& matrix : matrices)
    layouts.push_back(modelslim_layout(matrix.name, matrix.shape, matrix.weight));
  return layouts;
}

std::vector<TensorHeader> headers_of(const std::vector<WeightLayout>& layouts,
                                     const std::vector<Tensor>& copied) {
  std::vector<TensorHeader> headers;
  for (const WeightLayout& layout : layouts) {
    for (const TensorLayout& tensor : layout.tensors) headers.push_back(tensor.header);
  }
  for (const Tensor& tensor : copied)
    headers.push_back({tensor.name, tensor.dtype, tensor.element_bytes(), tensor.shape});
  return headers;
}

struct CopiedPiece {
  const Tensor* tensor;
  std::uint64_t offset;
  std::uint64_t size;

  // Returns the number of bytes written.
  std::uint64_t write(const SafetensorsWriter& files) const {
    std::vector<std::byte> bytes(size);
    tensor->file->read(tensor->offset + offset, size, bytes.data());
    files.write(tensor->name, offset, bytes);
    return size;
  }
};

std::vector<CopiedPiece> cut_into_pieces(const std::vector<Tensor>& copied) {
  std::vector<CopiedPiece> pieces;
  for (const Tensor& tensor : copied) {
    const std::uint64_t size = tensor.size() * tensor.element_bytes();
    for (std::uint64_t offset = 0; offset < size; offset += kCopiedPieceBytes)
      pieces.push_back({&tensor, offset, std::min(kCopiedPieceBytes, size - offset)});
  }
  return pieces;
}

struct Chunk {
  const WeightLayout* layout;
  int first_row;
  int row_count;

  // Returns the number of bytes written.
  std::uint64_t write(const SafetensorsWriter& files) const {
    WeightBlock block;
    block.read(*layout->weight, first_row, row_count);
    std::uint64_t written = 0;
    for (const TensorLayout& tensor : layout->tensors) {
      const std::vector<std::byte> bytes = tensor.encode(layout->weight->info(), block);
      files.write(tensor.header.name, bytes.size() * first_row / row_count, bytes);
      written += bytes.size();
    }
    return written;
  }
};

std::vector<Chunk> cut_into_chunks(const std::vector<WeightLayout>& layouts) {
  std::vector<Chunk> chunks;
  for (const WeightLayout& layout : layouts) {
    const WeightInfo& info = layout.weight->info();
    const int rows = round_up(ceil_div(kWeightsPerChunk, info.columns), 2);
    for (int row = 0; row < info.rows; row += rows)
      chunks.push_back({&layout, row, std::min(rows, info.rows - row)});
  }
  return chunks;
}

void stop_if_interrupted(const WriteOptions& options) {
  if (options.interrupted()) fail("interrupted; nothing was written");
}

void write_weights(const std::vector<WeightLayout>& layouts, const std::vector<Tensor>& copied,
                   const OutputFolder& out, const WriteOptions& options) {
  std::vector<TensorHeader> headers = headers_of(layouts, copied);
  std::uint64_t total_bytes = 0;
  for (const TensorHeader& header : headers) total_bytes += header.bytes();
  const SafetensorsWriter files(out, "quant_model_weights", std::move(headers), options.shard_bytes);

  Progress progress(fmt::format("quantizing to {}", options.recipe.scheme.name), total_bytes, true);
  std::mutex progress_mutex;
  std::uint64_t done_bytes = 0;
  const std::vector<Chunk> chunks = cut_into_chunks(layouts);
  const std::vector<CopiedPiece> pieces = cut_into_pieces(copied);
  ThreadPool(options.threads).for_each(chunks.size() + pieces.size(), [&](std::size_t index, int /*thread*/) {
    stop_if_interrupted(options);
    const std::uint64_t bytes =
        index < chunks.size() ? chunks[index].write(files) : pieces[index - chunks.size()].write(files);
    const std::lock_guard lock(progress_mutex);
    done_bytes += bytes;
    progress.advance(bytes, done_bytes);
  });
}

}  // namespace

void check_quantizable(const fs::path& model, const std::vector<TakenMatrix>& matrices, const fs::path& out,
                       const Recipe& recipe) {
  check_float(model, matrices);
  lay_out(apply_recipe(recipe, matrices));
  const OutputFolder trial(out);
}

void write_quantized(const fs::path& model, const std::vector<TakenMatrix>& matrices, const fs::path& out,
                     const WriteOptions& options) {
  check_float(model, matrices);
  check_outside(model, out);
  const std::vector<TakenMatrix> quantized = apply_recipe(options.recipe, matrices);
  const std::vector<WeightLayout> layouts = lay_out(quantized);
  const std::vector<Tensor> copied = find_copied_tensors(model, matrices);

  OutputFolder folder(out);
  for (const std::string& caveat : find_caveats(options.recipe, quantized, copied))
    log::warning("{}", caveat);
  log_cost_of_whole_rows(options.recipe.scheme, unfuse_matrices(matrices), quantized);
  copy_side_files(model, folder);
  write_description(layouts, copied, folder);
  write_weights(layouts, copied, folder, options);
  const std::uint64_t bytes = folder.flush_to_disk();
  stop_if_interrupted(options);
  folder.publish(kConfigFile);
  log::info("Wrote {} to {}", format_file_size(bytes), out.string());
}

}  // namespace moesaic
