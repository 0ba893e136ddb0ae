#include "flags/tables/model_source.h"

#include "core/error.h"
#include "core/io/files.h"
#include "core/log_capture.h"
#include "flags/parser/flag_values.h"
#include "models/registry.h"
#include "tools/inspect/preflight.h"

namespace moesaic {
namespace {

std::string read_chat_template(const std::string& file_or_source) {
  const bool is_source = file_or_source.find_first_of("{}\n") != std::string::npos;
  return is_source ? file_or_source : read_text_file(file_or_source);
}

std::optional<TokenizerMode> parse_tokenizer_mode(std::string_view text) {
  using enum TokenizerMode;
  constexpr std::optional<TokenizerMode> kModes[] = {std::nullopt, Hf,         Hf,   Hf,
                                                     DeepSeekV32,  DeepSeekV4, Qwen4};
  // A suggestion would offer another model's format, which would give wrong prompts.
  if (text == "deepseek_v41") fail("'{}' is not supported", text);
  return kModes[parse_choice(text, "auto|hf|slow|glm5_next|deepseek_v32|deepseek_v4|qwen4")];
}

template <typename Find>
auto naming_tokenizer_flag(Find find) {
  try {
    return find();
  } catch (const Error& fault) {
    fail("--tokenizer: {}", fault.what());
  }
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
          {"--tokenizer-mode", "MODE",
           "The prompt format: hf (a chat template), deepseek_v32, deepseek_v4 or qwen4 (default: auto, by "
           "architecture)",
           [this](FlagText text) { chat_template_.mode = parse_tokenizer_mode(text); }},
          {"--chat-template", "FILE", "A Jinja file, or the template itself, in place of the tokenizer's",
           [this](FlagText text) {
             if (text != "None") chat_template_.source = read_chat_template(text);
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

Launch ModelSource::launch(const EngineOptions& options, TextUse text_use) const {
  Launch launch{.options = options, .text_use = text_use, .chat_template = chat_template_};
  if (has_other_tokenizer()) launch.find_other_tokenizer = [this] { return download_tokenizer(); };
  return launch;
}

std::filesystem::path ModelSource::download(const std::optional<std::string>& hf_overrides,
                                            hub::PreviewCheck::Step check) const {
  HubOptions options = hub_;
  options.check.of_config = [&](const std::filesystem::path& preview) {
    // Start-up will log the same lines.
    const log::Mute mute;
    check_model_kind(preview, Config::of_model(preview, hf_overrides));
  };
  options.check.of_headers = std::move(check);
  return resolve_model(name(), options);
}

std::filesystem::path ModelSource::folder(const Launch& launch) const {
  return download(launch.options.hf_overrides,
                  [&](const std::filesystem::path& preview) { check_preview(preview, launch); });
}

std::filesystem::path ModelSource::folder_to_score(EngineOptions options) const {
  // By default, a text is scored one window at a time.
  options.max_num_seqs = options.max_num_seqs.value_or(1);
  return folder(launch(options, TextUse::Tokens));
}

std::filesystem::path ModelSource::folder_of_another(const std::string& name) const {
  ModelSource other = *this;
  other.name_ = name;
  if (name != name_) other.hub_.revision.reset();
  // These follow the first model's flags, so the check takes the values that need the least memory.
  EngineOptions least;
  least.max_model_len = least.threads = least.max_num_batched_tokens = 1;
  return other.folder_to_score(least);
}

HubOptions ModelSource::tokenizer_options() const {
  HubOptions options = hub_;
  options.revision = tokenizer_revision_;
  options.contents = hub::Contents::Tokenizer;
  return options;
}

std::filesystem::path ModelSource::download_tokenizer() const {
  return naming_tokenizer_flag(
      [&] { return resolve_model(tokenizer_.value_or(name_), tokenizer_options()); });
}

FoundModel ModelSource::find_or_preview_tokenizer() const {
  return naming_tokenizer_flag(
      [&] { return find_or_preview_model(tokenizer_.value_or(name_), tokenizer_options()); });
}

TextModel ModelSource::load(const std::filesystem::path& folder, const EngineOptions& options,
                            std::function<void(bool failed)> ended) const {
  const std::filesystem::path tokenizer_folder = has_other_tokenizer() ? download_tokenizer() : folder;
  return TextModel(folder, tokenizer_folder, options, chat_template_, std::move(ended));
}

}  // namespace moesaic
