#include "checkpoint/writer/side_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "checkpoint/dialects/modelslim.h"
#include "core/io/files.h"
#include "core/io/model_files.h"
#include "core/json.h"

namespace moesaic {
namespace {

constexpr std::array kCopiedFiles{
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*.tiktoken",
    "tiktoken.model",
    "*.py",
    "generation_config.json",
    "chat_template.*",
    "*processor_config.json",
    "LICENSE*",
    "NOTICE*",
};

}  // namespace

void write_description(const std::vector<WeightLayout>& layouts, const std::vector<Tensor>& copied,
                       const OutputFolder& out) {
  SortedJson description;
  // As in ModelSlim, W4A8 never becomes the label of the whole.
  std::string_view label = "Unknown";
  int group = 0;
  for (const WeightLayout& layout : layouts) {
    for (const TensorLayout& tensor : layout.tensors)
      description[tensor.header.name] = tensor.is_float ? kFloatType : layout.type;
    if (layout.type != kFloatType && layout.type != kW4A8Type) label = layout.type;
    group = std::max(group, layout.weight->info().format.group);
  }
  for (const Tensor& tensor : copied) description[tensor.name] = kFloatType;
  description["version"] = "1.0.0";
  description["model_quant_type"] = label;
  description["group_size"] = group;
  description["metadata"] = SortedJson::object();
  description["optional"] = SortedJson::object();
  out.write(std::string(kModelSlimDescription), description.dump(2) + '\n');
}

void copy_side_files(const std::filesystem::path& model, const OutputFolder& out) {
  Json config = read_json(model / kConfigFile);
  config.erase("quantization_config");
  if (config.contains("text_config") && config["text_config"].is_object())
    config["text_config"].erase("quantization_config");
  out.write(kConfigFile, config.dump(2) + '\n');

  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(model)) {
    const std::string name = entry.path().filename();
    const auto matches = [&](const char* pattern) { return fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0; };
    if (std::ranges::any_of(kCopiedFiles, matches) && !entry.is_directory())
      out.write(name, read_file(entry));
  }
  if (std::filesystem::exists(model / kToolTemplateFile)) {
    out.add_folder(kToolTemplateFolder);
    out.write(kToolTemplateFile, read_file(model / kToolTemplateFile));
  }
}

}  // namespace moesaic
