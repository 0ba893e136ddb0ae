#include "cli/model_source.h"

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/names.h"
#include "core/error.h"
#include "core/files.h"

namespace moesaic {
namespace {

std::string read_chat_template(const std::string& file_or_source) {
  const bool is_source = file_or_source.find_first_of("{}\n") != std::string::npos;
  return is_source ? file_or_source : read_file(file_or_source);
}

}  // namespace

FlagGroup ModelSource::location_flags() {
  using Text = const std::string&;
  return {"Model",
          {
              {"MODEL,--model", "PATH_OR_ID", "A checkpoint folder or a Hugging Face id",
               [this](Text text) { name_ = text; }},
              {"--revision", "NAME", "Branch, tag or commit of a Hugging Face id (default: main)",
               [this](Text text) { revision_ = text; }},
          }};
}

std::vector<FlagGroup> ModelSource::flags() {
  using Text = const std::string&;
  FlagGroup prompts{
      "Prompts",
      {
          {"--tokenizer", "PATH_OR_ID",
           "Where the tokenizer and its chat template come from (default: MODEL)",
           [this](Text text) { tokenizer_ = text; }},
          {"--chat-template", "FILE", "A Jinja file, or the template itself, in place of the tokenizer's",
           [this](Text text) { chat_template_ = read_chat_template(text); }},
      }};
  FlagGroup code{.title = "Reported as having no effect",
                 .flags = {{"--trust-remote-code", "", "a checkpoint's code is never run", [](Text) {},
                            Flag::Form::Toggle}},
                 .verdict = FlagGroup::Verdict::NoEffect};
  return {location_flags(), std::move(prompts), std::move(code)};
}

const std::string& ModelSource::name() const {
  if (name_.empty()) fail("MODEL is required: a checkpoint folder or a Hugging Face id");
  return name_;
}

std::filesystem::path ModelSource::local_folder() const {
  if (std::filesystem::exists(name())) return name_;
  if (!hub::is_model_id(name_)) fail("{}: no such folder", name_);
  const std::filesystem::path cache = hub::settings_from_environment().cache;
  if (hub::is_revision(revision_)) {
    if (auto snapshot = hub::ModelCache(cache, name_).complete_snapshot(revision_))
      return std::move(*snapshot);
  }
  fail(
      "{} is not a folder here, and {} has no complete copy of its revision {}; `moesaic download` fetches "
      "it",
      name_, cache.string(), revision_);
}

std::filesystem::path ModelSource::folder() const { return resolve_model(name(), revision_); }

ServedModel ModelSource::load(const std::filesystem::path& folder, const EngineOptions& options) const {
  return ServedModel(folder, tokenizer_ ? resolve_model(*tokenizer_, "main") : folder, options,
                     chat_template_);
}

}  // namespace moesaic
