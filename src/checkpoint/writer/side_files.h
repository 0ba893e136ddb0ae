#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/writer/modelslim_layout.h"
#include "checkpoint/writer/output_folder.h"

// These functions write a ModelSlim checkpoint's files other than the weights.
namespace moesaic {

inline const std::string kConfigFile = "config.json";

void write_description(const std::vector<WeightLayout>& layouts, const OutputFolder& out);

// Copies the config, and whichever tokenizer, template, generation, code and licence files the model has.
void copy_side_files(const std::filesystem::path& model, const OutputFolder& out);

}  // namespace moesaic
