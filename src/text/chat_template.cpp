#include "text/chat_template.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/files.h"
#include "core/io/model_files.h"
#include "core/utf8.h"
#include "text/deepseek_templates.h"
#include "text/jinja/template.h"
#include "text/jinja/unicode.h"
#include "text/kimi_tools.h"
#include "text/parsers/formats.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

struct Source {
  std::string text;
  std::string origin;  // The origin opens error messages.
};
// The key is the template's name.
using Sources = std::map<std::string, Source>;

// Returns an empty object if the file is absent.
Json read_object(const fs::path& path) {
  if (!fs::exists(path)) return Json::object();
  Json object = read_json(path);
  if (!object.is_object()) fail("{}: expected a JSON object", path.string());
  return object;
}

// Returns JSON null if the key is absent, or if `object` is not an object.
const Json& member(const Json& object, const char* key) {
  static const Json null;
  return object.contains(key) ? object[key] : null;
}

Sources sources_in_files(const fs::path& folder) {
  Sources sources;
  for (const auto& [name, file] :
       {std::pair{"default", "chat_template.jinja"}, std::pair{"tool_use", kToolTemplateFile}}) {
    const fs::path path = folder / file;
    if (fs::exists(path)) sources[name] = {read_text_file(path), path.string()};
  }
  return sources;
}

Sources sources_in_json(const Json& object, const fs::path& path) {
  const Json& entry = member(object, "chat_template");
  if (entry.is_null()) return {};
  if (entry.is_string()) return {{"default", {entry.get<std::string>(), path.string()}}};
  Sources sources;
  for (const Json& named : entry) {
    const Json &name = member(named, "name"), &text = member(named, "template");
    if (!name.is_string() || !text.is_string()) {
      fail("{}: chat_template must be a string, or a list of objects with a name and a template",
           path.string());
    }
    sources[name.get<std::string>()] = {text.get<std::string>(), path.string()};
  }
  return sources;
}

Sources find_sources(const fs::path& folder, const Json& tokenizer_config,
                     const std::optional<std::string>& override_source, TokenizerMode mode) {
  if (has_built_in_template(mode)) return {{"default", {deepseek_template(mode), "--tokenizer-mode"}}};
  if (override_source) return {{"default", {*override_source, "--chat-template"}}};
  Sources sources = sources_in_files(folder);
  const fs::path json_path = folder / "chat_template.json";
  if (sources.empty()) sources = sources_in_json(read_object(json_path), json_path);
  if (sources.empty()) sources = sources_in_json(tokenizer_config, folder / "tokenizer_config.json");
  return sources;
}

std::optional<jinja::Template> compile(const Sources& sources, const std::string& name) {
  const auto found = sources.find(name);
  if (found == sources.end()) return std::nullopt;
  try {
    return jinja::Template(utf8::without_byte_order_mark(found->second.text));
  } catch (const Error& error) {
    fail("{}: {}", found->second.origin, error.what());
  }
}

void add_special_tokens(Json& tokens, const Json& object) {
  if (!object.is_object()) return;
  for (const auto& [name, token] : object.get_ref<const Json::object_t&>()) {
    const Json& text = token.is_object() ? member(token, "content") : token;
    if (name.ends_with("_token") && text.is_string()) tokens[name] = text;
  }
}

Json read_special_tokens(const fs::path& folder, const Json& tokenizer_config) {
  const Json token_map = read_object(folder / "special_tokens_map.json");
  // special_tokens_map.json is the older file. It wins only if the config predates `added_tokens_decoder`.
  const bool map_wins = !tokenizer_config.contains("added_tokens_decoder");
  Json tokens = Json::object();
  for (const Json* file :
       {map_wins ? &tokenizer_config : &token_map, map_wins ? &token_map : &tokenizer_config}) {
    add_special_tokens(tokens, *file);
    add_special_tokens(tokens, member(*file, "extra_special_tokens"));
  }
  return tokens;
}

// Drops null fields and offers the reasoning under each name that templates read, as transformers does.
Json normalized(const Json& message, bool keep_null_content) {
  if (!message.is_object()) fail("messages: each message must be an object");
  const Json* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (!member(message, name).is_null()) reasoning = &message[name];
  }
  Json result = Json::object();
  auto& fields = result.get_ref<Json::object_t&>();
  if (reasoning)
    result["thinking"] = member(message, "thinking").is_null() ? *reasoning : message["thinking"];
  for (const auto& field : message.get_ref<const Json::object_t&>()) {
    // The keys are known to differ, so this skips the linear search of an insertion.
    const bool kept = !field.second.is_null() || (keep_null_content && field.first == "content");
    if (kept && field.first != "thinking") fields.push_back(field);
  }
  if (reasoning) result["reasoning_content"] = *reasoning;
  return result;
}

// To continue a message, transformers appends this tag, renders, and cuts the prompt at the tag. The tag's
// final space shows whether the template trims messages.
constexpr std::string_view kContinuationMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Returns the final message's content, or the last of its parts that has text.
std::string& final_text(Json& messages) {
  if (messages.empty()) fail("continue_final_message: there is no message to continue");
  Json& content = messages.back()["content"];
  if (content.is_string()) return content.get_ref<std::string&>();
  for (auto part = content.rbegin(); part != content.rend(); ++part) {
    if (member(*part, "text").is_string()) return (*part)["text"].get_ref<std::string&>();
  }
  fail("continue_final_message: the final message has no text to continue");
}

std::string cut_at_mark(std::string_view prompt, std::string_view text) {
  const std::size_t mark = prompt.rfind(jinja::trim(kContinuationMark));
  text = jinja::trim(text);
  if (mark == prompt.npos || !memmem(prompt.data(), prompt.size(), text.data(), text.size())) {
    fail("continue_final_message: the chat template does not keep the final message whole");
  }
  const bool trimmed = !prompt.substr(mark).starts_with(kContinuationMark);
  return std::string(trimmed ? jinja::trim_back(prompt.substr(0, mark)) : prompt.substr(0, mark));
}

// Qwen4's encoder also turns thinking off by `thinking`, which wins, and by the effort.
void add_qwen4_switch(Json& variables) {
  if (Json thinking = member(variables, "thinking"); !thinking.is_null())
    variables["enable_thinking"] = std::move(thinking);
  const Json& effort = member(variables, "reasoning_effort");
  if (effort == "none" || effort == "off") variables["enable_thinking"] = false;
}

// MiniMax-M3's template reads only `thinking_mode`.
void add_minimax_switch(Json& variables) {
  const Json &enabled = member(variables, "enable_thinking"), &thinking = member(variables, "thinking");
  if (enabled.is_boolean() || thinking.is_boolean())
    variables.emplace("thinking_mode", enabled == true || thinking == true ? "enabled" : "disabled");
}

std::tm local_time_now() {
  const std::time_t seconds = std::time(nullptr);
  std::tm time;
  return *localtime_r(&seconds, &time);
}

}  // namespace

struct ChatTemplate::Compiled {
  std::optional<jinja::Template> standard;
  std::optional<jinja::Template> for_tools;
  Json special_tokens;
  Sources sources;
  TokenizerMode mode;
};

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder,
                                               const std::optional<std::string>& override_source,
                                               TokenizerMode mode) {
  const Json tokenizer_config = read_object(folder / "tokenizer_config.json");
  const Sources sources = find_sources(folder, tokenizer_config, override_source, mode);
  if (sources.empty()) return std::nullopt;
  ChatTemplate result;
  result.compiled_ =
      std::make_shared<Compiled>(Compiled{compile(sources, "default"), compile(sources, "tool_use"),
                                          read_special_tokens(folder, tokenizer_config), sources, mode});
  return result;
}

TokenizerMode ChatTemplate::mode() const { return compiled_->mode; }

ChatTemplate ChatTemplate::with_source(const std::string& source) const {
  const Sources sources{{"default", {source, "a template"}}};
  ChatTemplate result;
  result.compiled_ = std::make_shared<Compiled>(
      Compiled{compile(sources, "default"), std::nullopt, compiled_->special_tokens, sources, mode()});
  return result;
}

bool ChatTemplate::mentions(std::string_view text) const {
  return std::ranges::any_of(compiled_->sources, [&](const auto& named) {
    return named.second.text.find(text) != std::string::npos;
  });
}

std::string ChatTemplate::render(Json variables, const ChatOptions& options) const {
  const Dismantler dismantler(variables);
  if (!member(variables, "messages").is_array()) fail("messages: expected a list");
  const bool use_tools = compiled_->for_tools && !member(variables, "tools").is_null();
  const std::optional<jinja::Template>& chosen = use_tools ? compiled_->for_tools : compiled_->standard;
  if (!chosen) fail("the checkpoint has named chat templates, but none is named \"default\"");

  // An object that grows copies all that it holds, so the messages stay out until it is complete.
  Json messages = std::exchange(variables["messages"], nullptr);
  for (const auto& [name, token] : compiled_->special_tokens.get_ref<const Json::object_t&>())
    variables.emplace(name, Json(token));
  variables.emplace("tools", nullptr);
  if (variables["tools"].is_array() && mentions(kTypeScriptTools)) {
    if (std::optional<std::string> declarations = typescript_tools(variables["tools"]))
      variables.emplace(kTypeScriptTools, std::move(*declarations));
  }
  variables.emplace("documents", nullptr);
  if (mode() == TokenizerMode::Qwen4) add_qwen4_switch(variables);
  if (mentions(kMiniMaxM3Reasoning.open)) add_minimax_switch(variables);
  if (has_built_in_template(mode())) variables["continue_final_message"] = options.continue_final_message;
  variables["add_generation_prompt"] = options.add_generation_prompt;
  variables["messages"] = std::move(messages);
  for (Json& message : variables["messages"]) message = normalized(message, options.keep_null_content);

  const std::tm now = options.now.value_or(local_time_now());
  if (!options.continue_final_message || has_built_in_template(mode()))
    return chosen->render(variables, now, options.limits);

  if (options.add_generation_prompt)
    fail("continue_final_message and add_generation_prompt cannot both be true");
  std::string& text = final_text(variables["messages"]);
  const std::string unmarked = text;
  text += kContinuationMark;
  return cut_at_mark(chosen->render(variables, now, options.limits), unmarked);
}

}  // namespace moesaic
