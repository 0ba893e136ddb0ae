// Times single layers of true shapes on the GPU, and prints a line of JSON for each case. Only cases whose
// names contain the argument, if there is one, are run.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "backend/cuda/cuda_backend.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/weights/random_weight.h"

namespace moesaic {
namespace {

// A graph has several layers, each with its own weights, so that none is found in L2 and the graph's launch
// counts little.
constexpr int kLayers = 4;
constexpr int kVocabulary = 4096;

// These are the shapes of Qwen3-235B-A22B.
constexpr int kHidden = 4096;
constexpr int kExperts = 128;
constexpr int kTopK = 8;
constexpr int kExpertWidth = 1536;
constexpr op::AttentionSpec kHeads{64, 4, 128, 0.1F};
// This is the shape of DeepSeek-V3 and Pangu.
constexpr auto kLatent = op::AttentionSpec::latent(128, 512, 64, 0.1F);

// This is the work of one layer in one step.
struct Work {
  double seconds = 0, bytes = 0, operations = 0;
};

void report(std::string_view name, int rows, const Work& work) {
  fmt::print(R"({{"case": "{}", "rows": {}, "seconds": {:.4e}, "bytes": {:.0f}, "operations": {:.0f}}})"
             "\n",
             name, rows, work.seconds, work.bytes, work.operations);
  std::fflush(stdout);
}

class Stack {
 public:
  Stack() {
    ops.begin_graph();
    tokens_ = ops.input("tokens", RowDomain::Tokens, RowFormat::I32);
  }

  Value random_rows(int width) {
    return ops.embed(
        tokens_,
        random_weight({.format = {Encoding::Bf16}, .rows = kVocabulary, .columns = width}, random()));
  }

  void bind(Backend& backend, const RowCounts& capacity, bool fuse = true) {
    executable = backend.compile(std::move(ops).finish(), capacity, {.fuse = fuse}).load();
  }

  // Returns the seconds for each layer of a step on fresh tokens, as the host sees them.
  double time_step(const RowCounts& counts) {
    const BufferView tokens = executable->view(tokens_);
    for (int row = 0; row < counts[RowDomain::Tokens]; ++row)
      *tokens.row<std::int32_t>(row) = static_cast<int>(random() % kVocabulary);
    const auto start = std::chrono::steady_clock::now();
    executable->launch(GraphId{}, counts).wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kLayers;
  }

  ProgramBuilder ops;
  std::mt19937 random;
  std::unique_ptr<Executable> executable;

 private:
  Value tokens_;
};

// Returns the step whose rate is the median.
template <typename Step>
Work median_of(Step step) {
  std::vector<Work> steps(31);
  std::ranges::generate(steps, step);
  std::ranges::sort(steps, {}, [](const Work& work) { return work.bytes / work.seconds; });
  return steps[steps.size() / 2];
}

// Each expert is different rows of one random weight.
std::vector<Weight> random_experts(WeightInfo format, int rows, int columns, std::uint32_t seed) {
  format.rows = rows + kExperts;
  format.columns = columns;
  const Weight pool = random_weight(std::move(format), seed);
  std::vector<Weight> experts;
  for (int expert = 0; expert < kExperts; ++expert) experts.push_back(slice_rows(pool, expert, rows));
  return experts;
}

// The layer runs from the norm before the router to the residual sum.
void time_experts(Backend& backend, std::string_view name, const WeightInfo& format, bool fuse) {
  Stack stack;
  ProgramBuilder& ops = stack.ops;
  // The embeddings dwarf the layers' outputs, so routing follows the token and spreads evenly.
  Value x = ops.scale(stack.random_rows(kHidden), 1e8F);
  std::vector<Value> loads;
  double expert_bytes = 0;
  for (int layer = 0; layer < kLayers; ++layer) {
    const Value normed = ops.rms_norm(x, std::vector<float>(kHidden, 1), 1e-6F);
    const Weight router =
        random_weight({.format = {Encoding::Bf16}, .rows = kExperts, .columns = kHidden}, stack.random());
    const Routing routing =
        ops.route(ops.matmul(normed, router, FloatType::F32), kTopK, {.renormalize = true});
    const std::vector<Weight> gate = random_experts(format, kExpertWidth, kHidden, stack.random());
    const std::vector<Weight> down = random_experts(format, kHidden, kExpertWidth, stack.random());
    const Value gates = ops.grouped_matmul(normed, gate, routing);
    const Value ups =
        ops.grouped_matmul(normed, random_experts(format, kExpertWidth, kHidden, stack.random()), routing);
    x = ops.add(
        x, ops.moe_sum(ops.grouped_matmul(ops.swiglu(gates, ups), down, routing, FloatType::Bf16), routing));
    loads.push_back(routing.load);
    expert_bytes = static_cast<double>(2 * gate.front()->info().bytes() + down.front()->info().bytes());
  }
  RowCounts counts;
  counts[RowDomain::Tokens] = 2048;
  stack.bind(backend, counts, fuse);

  std::vector<std::int64_t> pairs_so_far(std::size_t{kLayers} * kExperts);
  for (const int rows : {1, 16, 64, 512, 2048}) {
    counts[RowDomain::Tokens] = rows;
    report(name, rows, median_of([&] {
             Work work{.seconds = stack.time_step(counts),
                       .operations = 2.0 * rows * kTopK * 3 * kHidden * kExpertWidth};
             for (int i = 0; i < kLayers * kExperts; ++i) {
               const std::int64_t pairs =
                   stack.executable->view(loads[i / kExperts]).row<std::int64_t>(0)[i % kExperts];
               if (std::exchange(pairs_so_far[i], pairs) != pairs) work.bytes += expert_bytes / kLayers;
             }
             return work;
           }));
  }
}

// The layer stores the step's keys, and attends to the cache.
void time_attention(Backend& backend, std::string_view name, bool latent) {
  constexpr int kContext = 4096;
  constexpr int kSequences = 64;
  constexpr int kChunk = 2048;
  constexpr int kSequenceKvBlocks = kContext / kKvBlockSize;
  Stack stack;
  ProgramBuilder& ops = stack.ops;
  const auto per_token = [&](const char* input) {
    return ops.input(input, RowDomain::Tokens, RowFormat::I32);
  };
  const AttentionMetadata metadata{
      per_token("positions"), per_token("sequences"), per_token("slots"),
      ops.input("block table", RowDomain::Sequences, RowFormat::I32, kSequenceKvBlocks)};
  const int key_width = latent ? kLatent.head_dim : kHeads.kv_heads * kHeads.head_dim;
  const Value first = stack.random_rows(key_width);
  const Value second = stack.random_rows(latent ? kLatent.rotary_key_dim : key_width);
  const Value rotary = stack.random_rows(latent ? kLatent.query_heads * kLatent.rotary_key_dim : 1);
  Value x = stack.random_rows(latent ? kLatent.query_heads * kLatent.head_dim
                                     : kHeads.query_heads * kHeads.head_dim);
  for (int layer = 0; layer < kLayers; ++layer) {
    const op::AttentionSpec& spec = latent ? kLatent : kHeads;
    const Value cache = ops.cache_write(first, second, metadata, spec, FloatType::Bf16);
    x = ops.attention(x, cache, metadata, spec, latent ? std::optional(rotary) : std::nullopt);
  }
  RowCounts counts;
  counts[RowDomain::Tokens] = kChunk;
  counts[RowDomain::Sequences] = kSequences;
  counts[RowDomain::KvBlocks] = kSequences * kSequenceKvBlocks;
  stack.bind(backend, counts);

  const auto set = [&](Value input, int row, int value, int column = 0) {
    stack.executable->view(input).row<std::int32_t>(row)[column] = value;
  };
  const auto place = [&](int row, int sequence, int position) {
    set(metadata.positions, row, position);
    set(metadata.sequences, row, sequence);
    set(metadata.slots, row, sequence * kContext + position);
  };
  for (int kv_block = 0; kv_block < counts[RowDomain::KvBlocks]; ++kv_block)
    set(metadata.block_table, kv_block / kSequenceKvBlocks, kv_block, kv_block % kSequenceKvBlocks);
  for (int slot = 0; slot < kSequences * kContext; ++slot) {
    place(slot % kChunk, slot / kContext, slot % kContext);
    if (slot % kChunk == kChunk - 1) stack.time_step(counts);
  }

  const double key_bytes = 2.0 * (latent ? key_width + kLatent.rotary_key_dim : 2 * key_width);
  const double key_operations =
      latent ? 2.0 * kLatent.query_heads * (2 * kLatent.head_dim + kLatent.rotary_key_dim)
             : 4.0 * kHeads.query_heads * kHeads.head_dim;
  for (int row = 0; row < kChunk; ++row) place(row, 0, row);
  report(fmt::format("{}, prefill", name), kChunk, median_of([&] {
           return Work{stack.time_step(counts), kChunk * key_bytes, key_operations * kChunk * kChunk / 2};
         }));
  for (const int rows : {1, 16, kSequences}) {
    for (int row = 0; row < rows; ++row) place(row, row, kContext - 1);
    counts[RowDomain::Tokens] = counts[RowDomain::Sequences] = rows;
    report(fmt::format("{}, decode at {}", name, kContext), rows, median_of([&] {
             return Work{stack.time_step(counts), key_bytes * rows * kContext,
                         key_operations * rows * kContext};
           }));
  }
}

void run(std::string_view filter) {
  using enum Encoding;
  using Type = ActivationFormat::Type;
  using Scaling = ActivationFormat::Scaling;
  const std::unique_ptr<Backend> backend = cuda::make_backend(
      static_cast<int>(std::thread::hardware_concurrency()), LaunchMode::Replay, 0, FloatType::Bf16);
  fmt::print(R"({{"device": "{}", "bandwidth": {:.0f}}})"
             "\n",
             backend->name(), cuda::measure_read_bandwidth());

  const auto experts = [&](std::string_view name, WeightFormat weights, ActivationFormat activations,
                           bool fuse = true) {
    if (name.find(filter) != std::string_view::npos)
      time_experts(*backend, name, {.format = weights, .activations = activations}, fuse);
  };
  experts("experts, W8A8", {Int8, ScaleType::F32}, kInt8PerToken);
  experts("experts, W8A8 unfused", {Int8, ScaleType::F32}, kInt8PerToken, false);
  experts("experts, W4A8", {Int4, ScaleType::F32}, kInt8PerToken);
  experts("experts, W4A8 in groups of 128", {Int4, ScaleType::F32, ScaleType::None, 128}, kInt8PerToken);
  experts("experts, MXFP8", {E4M3, ScaleType::E8M0, ScaleType::None, 32}, {Type::E4M3, Scaling::Mx, 32});
  experts("experts, MXFP4", {E2M1, ScaleType::E8M0, ScaleType::None, 32}, {Type::E4M3, Scaling::Mx, 32});
  experts("experts, block FP8", {E4M3, ScaleType::F32, ScaleType::None, 128},
          {Type::E4M3, Scaling::Dynamic, 128});
  experts("experts, bf16", {Bf16}, {});
  for (const std::string_view name : {"attention", "latent attention"}) {
    if (name.find(filter) != std::string_view::npos) time_attention(*backend, name, name != "attention");
  }
}

}  // namespace
}  // namespace moesaic

int main(int argc, char** argv) {
  try {
    moesaic::run(argc > 1 ? argv[1] : "");
  } catch (const moesaic::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
