#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/writer/modelslim_layout.h"
#include "checkpoint/writer/output_folder.h"

// These functions write a ModelSlim checkpoint's files other than the weights.
namespace moesaic {

inline const std::string kConfigFile = "config.json";

// The tensors that are `copied` are described as FLOAT.
void write_description(const std::vector<WeightLayout>& layouts, const std::vector<Tensor>& copied,
                       const OutputFolder& out);

// Copies the config, and whichever tokenizer, template, processor, generation, code and licence files the
// model has.
void copy_side_files(const std::filesystem::path& model, const OutputFolder& out);

}  // namespace moesaic
