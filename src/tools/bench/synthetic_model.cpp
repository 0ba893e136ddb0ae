#include "tools/bench/synthetic_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>
#include <system_error>

#include "checkpoint/config.h"
#include "checkpoint/dialects/modelslim.h"
#include "checkpoint/writer/safetensors_writer.h"
#include "core/error.h"
#include "core/float_type.h"
#include "core/log.h"

namespace moesaic {
namespace {

// The true vocabulary would outweigh four layers.
constexpr std::string_view kConfig = R"({
  "architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "torch_dtype": "float16",
  "num_hidden_layers": 4, "hidden_size": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6,
  "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true,
  "intermediate_size": 6144, "vocab_size": 16384, "tie_word_embeddings": false,
  "max_position_embeddings": 40960, "rope_theta": 1e6
})";

constexpr float kWeightDeviation = 0.02F;
// The embeddings are large beside the layers' outputs, so that routing follows the token and spreads evenly
// over the experts.
constexpr float kEmbeddingDeviation = 4;
constexpr float kCodeDeviation = 35;  // as in a Gaussian row whose largest value is 127
constexpr std::size_t kPoolElements = std::size_t{1} << 20;
constexpr std::size_t kPieceElements = kPoolElements / 4;

// Tensors are cut from a pool of random elements, which is far quicker than drawing billions.
struct Pool {
  Pool(const char* type, std::size_t size, const std::function<void(std::byte*)>& draw)
      : dtype(type), element_bytes(size), bytes(kPoolElements * size) {
    for (std::size_t at = 0; at < bytes.size(); at += size) draw(&bytes[at]);
  }

  const char* dtype;
  std::size_t element_bytes;
  std::vector<std::byte> bytes;
};

class RandomTensors {
 public:
  void embedding(const std::string& layer, const Shape& shape) { add(layer + ".weight", shape, large_); }
  void floats(const std::string& layer, const Shape& shape) { add(layer + ".weight", shape, small_); }
  void norm(const std::string& layer, int width) { add(layer + ".weight", {width}, ones_); }
  void quantized(const std::string& layer, int rows, int columns) {
    add(layer + ".weight", {rows, columns}, codes_, "W8A8_DYNAMIC");
    add(layer + ".weight_scale", {rows, 1}, scales_, "W8A8_DYNAMIC");
    add(layer + ".weight_offset", {rows, 1}, zeros_, "W8A8_DYNAMIC");
  }

  void write(const OutputFolder& folder) {
    folder.write(std::string(kModelSlimDescription), description_ + "}");
    const SafetensorsWriter writer(folder, "quant_model_weights", headers_, UINT64_MAX);
    std::uniform_int_distribution<std::size_t> any_start(0, kPoolElements - kPieceElements);
    for (std::size_t index = 0; index < headers_.size(); ++index) {
      const TensorHeader& header = headers_[index];
      const std::uint64_t piece = kPieceElements * header.element_bytes;
      for (std::uint64_t done = 0; done < header.bytes(); done += piece) {
        const std::byte* from = &sources_[index]->bytes[any_start(random_) * header.element_bytes];
        writer.write(header.name, done, {from, std::min(piece, header.bytes() - done)});
      }
    }
  }

 private:
  void add(const std::string& name, const Shape& shape, const Pool& pool, std::string_view type = "FLOAT") {
    headers_.push_back({name, pool.dtype, pool.element_bytes, shape});
    sources_.push_back(&pool);
    description_ += fmt::format(R"(, "{}": "{}")", name, type);
  }

  float draw(float deviation) { return normal_(random_) * deviation; }

  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  const Pool codes_{"I8", 1, [this](std::byte* to) {
                      *to = static_cast<std::byte>(std::clamp(std::lrint(draw(kCodeDeviation)), -127L, 127L));
                    }};
  const Pool scales_{
      "F32", 4, [](std::byte* to) { store_float(FloatType::F32, kWeightDeviation / kCodeDeviation, to); }};
  const Pool zeros_{"F32", 4, [](std::byte* to) { store_float(FloatType::F32, 0, to); }};
  const Pool ones_{"F16", 2, [](std::byte* to) { store_float(FloatType::F16, 1, to); }};
  const Pool small_{"F16", 2,
                    [this](std::byte* to) { store_float(FloatType::F16, draw(kWeightDeviation), to); }};
  const Pool large_{"F16", 2,
                    [this](std::byte* to) { store_float(FloatType::F16, draw(kEmbeddingDeviation), to); }};
  std::vector<TensorHeader> headers_;
  std::vector<const Pool*> sources_;  // one for each header
  std::string description_ = R"({"version": "1.0.0", "model_quant_type": "W8A8_DYNAMIC", "group_size": 0)";
};

void add_layer(RandomTensors& tensors, const Config& config, const std::string& layer) {
  const int hidden = config.count("hidden_size");
  const int head = config.count("head_dim");
  const int queries = config.count("num_attention_heads") * head;
  const int keys = config.count("num_key_value_heads") * head;
  tensors.norm(layer + ".input_layernorm", hidden);
  tensors.quantized(layer + ".self_attn.q_proj", queries, hidden);
  tensors.quantized(layer + ".self_attn.k_proj", keys, hidden);
  tensors.quantized(layer + ".self_attn.v_proj", keys, hidden);
  tensors.quantized(layer + ".self_attn.o_proj", hidden, queries);
  tensors.norm(layer + ".self_attn.q_norm", head);
  tensors.norm(layer + ".self_attn.k_norm", head);
  tensors.norm(layer + ".post_attention_layernorm", hidden);

  const int experts = config.count("num_experts");
  const int width = config.count("moe_intermediate_size");
  tensors.floats(layer + ".mlp.gate", {experts, hidden});
  for (int expert = 0; expert < experts; ++expert) {
    const std::string name = fmt::format("{}.mlp.experts.{}", layer, expert);
    tensors.quantized(name + ".gate_proj", width, hidden);
    tensors.quantized(name + ".up_proj", width, hidden);
    tensors.quantized(name + ".down_proj", hidden, width);
  }
}

void write_model(const std::filesystem::path& path, const std::optional<std::string>& overrides) {
  // The config must be in place to be read with the overrides, and a folder is written only while empty.
  OutputFolder plan(path / "plan");
  plan.write("config.json", kConfig);
  plan.publish("config.json");
  const Config config = Config::of_model(path / "plan", overrides);

  RandomTensors tensors;
  const int vocabulary = config.count("vocab_size");
  const int hidden = config.count("hidden_size");
  tensors.embedding("model.embed_tokens", {vocabulary, hidden});
  for (int layer = 0; layer < config.count("num_hidden_layers"); ++layer)
    add_layer(tensors, config, fmt::format("model.layers.{}", layer));
  tensors.norm("model.norm", hidden);
  tensors.quantized("lm_head", vocabulary, hidden);

  OutputFolder model(path / "model");
  model.write("config.json", kConfig);
  tensors.write(model);
  model.publish("config.json");
}

}  // namespace

SyntheticModel::SyntheticModel(const std::optional<std::string>& overrides) {
  std::error_code fault;
  std::string root = std::filesystem::temp_directory_path(fault) / "moesaic-bench-XXXXXX";
  if (!fault && mkdtemp(root.data()) == nullptr) fault.assign(errno, std::generic_category());
  if (fault) fail("cannot make a folder for the built-in model: {}; set TMPDIR", fault.message());
  folder_ = std::filesystem::path(root) / "model";
  log::info("No MODEL: writing random layers of Qwen3-30B-A3B's shape to {}", root);
  try {
    write_model(root, overrides);
  } catch (...) {
    remove();
    throw;
  }
}

SyntheticModel::~SyntheticModel() { remove(); }

void SyntheticModel::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(folder_.parent_path(), ignored);
}

}  // namespace moesaic
