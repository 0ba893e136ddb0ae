#include "checkpoint/foreign_formats.h"

#include <array>
#include <fstream>

namespace moesaic {
namespace {

constexpr std::string_view kGguf = "GGUF";  // A file of that format opens with these bytes.

// Ollama names its files by their hashes.
bool is_gguf_file(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  std::array<char, kGguf.size()> magic{};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  return is_gguf_name(path.native()) || std::string_view(magic.data(), magic.size()) == kGguf;
}

}  // namespace

std::string explain_foreign_format(std::string_view format) {
  return fmt::format(
      "{} is not supported; serve the model's original safetensors with --quantization w4a8 or w8a8, or a "
      "compressed-tensors or FP8 version of it",
      format);
}

std::optional<std::string> explain_foreign_method(std::string_view method) {
  const auto mentions = [&](std::string_view name) { return method.find(name) != method.npos; };
  if (mentions("gguf")) return explain_foreign_format(kGguf);
  if (mentions("awq")) return explain_foreign_format("AWQ");
  if (mentions("gptq")) return explain_foreign_format("GPTQ");
  // These are vLLM's kernels for either.
  if (method == "moe_wna16" || method == "marlin") return explain_foreign_format("AWQ or GPTQ");
  return std::nullopt;
}

bool is_gguf_name(std::string_view file) { return file.ends_with(".gguf") || file.ends_with(".GGUF"); }

bool holds_only_gguf(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return is_gguf_file(path);
  bool found = false;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(path)) {
    if (file.extension() == ".safetensors") return false;
    found = found || is_gguf_name(file.native());
  }
  return found;
}

void refuse_gguf(std::string_view model) {
  throw NotACheckpoint("{}: {}", model, explain_foreign_format(kGguf));
}

}  // namespace moesaic
