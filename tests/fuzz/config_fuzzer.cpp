#include <algorithm>
#include <array>

#include "fuzz/fuzzing.h"
#include "generate/defaults.h"
#include "models/registry.h"

// The input is the name of a tiny checkpoint, and the files for its tensors: config.json,
// generation_config.json, and ModelSlim's description, if any.
void moesaic::fuzz(std::string_view input) {
  const std::string_view name = take_section(input);
  constexpr std::array kNames{"qwen3-moe-bf16", "qwen3-moe-w4a8", "pangu-w8a8", "glm_moe_dsa",
                              "deepseek_v4",    "glm5_next",      "qwen4_exp",  "minimax_m3"};
  if (std::ranges::count(kNames, name) == 0) return;
  const test::ScratchFolder folder;
  for (const auto& file : std::filesystem::directory_iterator(test::tiny_checkpoint(name))) {
    if (file.path().filename().string().find(".safetensors") != std::string::npos)
      std::filesystem::create_symlink(file, folder.path() / file.path().filename());
  }
  folder.write("config.json", take_section(input));
  folder.write("generation_config.json", take_section(input));
  if (!input.empty()) folder.write("quant_model_description.json", input);

  const Config config = Config::of_model(folder.path(), {});
  tolerate([&] { read_generation_defaults(folder.path(), config, {}); });
  open_model(folder.path(), config, {.draft_layer = name == "pangu-w8a8"});
}
