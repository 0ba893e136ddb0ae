#include "flags/tables/model_source.h"

#include "core/error.h"
#include "core/io/files.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

std::string read_chat_template(const std::string& file_or_source) {
  const bool is_source = file_or_source.find_first_of("{}\n") != std::string::npos;
  return is_source ? file_or_source : read_text_file(file_or_source);
}

}  // namespace

FlagGroup ModelSource::location_flags() {
  return {
      "Model",
      {
          {"MODEL,--model", "PATH_OR_ID", "A checkpoint folder, or an id on the hub",
           [this](FlagText text) { name_ = text; }},
          {"--revision", "NAME", "Branch, tag or commit of that id (default: main; on ModelScope, master)",
           [this](FlagText text) { hub_.revision = parse_optional(text); }},
          {"--download-dir", "PATH", "The hub's cache (default: the standard one)",
           [this](FlagText text) { hub_.cache = parse_optional(text); }},
          {"--hf-token", "TOKEN", "For Hugging Face (default: HF_TOKEN, or the saved one)",
           [this](FlagText text) {
             // In vLLM, true asks for the saved token.
             if (text != "true" && text != "True") hub_.huggingface_token = parse_optional(text);
           },
           Flag::Form::Optional},
      }};
}

std::vector<FlagGroup> ModelSource::flags() {
  FlagGroup prompts{
      "Prompts",
      {
          {"--tokenizer", "PATH_OR_ID",
           "Where the tokenizer and its chat template come from (default: MODEL)",
           [this](FlagText text) { tokenizer_ = parse_optional(text); }},
          {"--tokenizer-revision", "NAME", "Branch, tag or commit of that id",
           [this](FlagText text) { tokenizer_revision_ = parse_optional(text); }},
          {"--chat-template", "FILE", "A Jinja file, or the template itself, in place of the tokenizer's",
           [this](FlagText text) {
             if (text != "None") chat_template_ = read_chat_template(text);
           }},
      }};
  FlagGroup code{.title = "Reported as having no effect",
                 .flags = {{"--trust-remote-code", "", "a checkpoint's code is never run", [](FlagText) {},
                            Flag::Form::Toggle}},
                 .verdict = FlagGroup::Verdict::NoEffect};
  return {location_flags(), std::move(prompts), std::move(code)};
}

const std::string& ModelSource::name() const {
  if (name_.empty()) fail("MODEL is required: a checkpoint folder, or an id on the hub");
  return name_;
}

std::filesystem::path ModelSource::folder() const { return resolve_model(name(), hub_); }

std::filesystem::path ModelSource::folder_of_another(const std::string& name) const {
  HubOptions options = hub_;
  if (name != name_) options.revision.reset();
  return resolve_model(name, options);
}

std::filesystem::path ModelSource::tokenizer_folder(const std::filesystem::path& folder) const {
  if (!tokenizer_revision_ && tokenizer_.value_or(name_) == name_) return folder;
  HubOptions options = hub_;
  options.revision = tokenizer_revision_;
  options.contents = hub::Contents::Tokenizer;
  try {
    return resolve_model(tokenizer_.value_or(name_), options);
  } catch (const Error& fault) {
    fail("--tokenizer: {}", fault.what());
  }
}

TextModel ModelSource::load(const std::filesystem::path& folder, const EngineOptions& options,
                            std::function<void(bool failed)> ended) const {
  return TextModel(folder, tokenizer_folder(folder), options, chat_template_, std::move(ended));
}

}  // namespace moesaic
