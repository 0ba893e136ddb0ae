#include "checkpoint/hub/names.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "core/io/model_files.h"

namespace moesaic::hub {
namespace {

constexpr std::size_t kMaxIdPartBytes = 96;

constexpr std::array kTokenizerFiles = {
    "config.json",         "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",
};
constexpr std::array kOtherModelFiles = {
    "generation_config.json",   "hf_quant_config.json",          "*.safetensors",
    "*.safetensors.index.json", "quant_model_description*.json",
};

bool is_word_character(unsigned char c) { return std::isalnum(c) || c == '_'; }

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool has_control_character(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return std::iscntrl(c); });
}

bool is_id_part(std::string_view part) {
  return !part.empty() && part.size() <= kMaxIdPartBytes && is_word_character(part.front()) &&
         is_word_character(part.back()) && !contains(part, "--") && !contains(part, "..") &&
         std::ranges::all_of(part, [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

}  // namespace

bool is_model_id(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == text.npos) return is_id_part(text);
  return is_id_part(text.substr(0, slash)) && is_id_part(text.substr(slash + 1));
}

bool is_revision(std::string_view text) {
  return !text.empty() && !text.starts_with('/') && !text.ends_with('/') && !text.ends_with('.') &&
         !contains(text, "..") && !has_control_character(text);
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool is_inner_path(std::string_view text) {
  const std::string enclosed = std::string("/").append(text).append("/");
  return !contains(enclosed, "//") && !contains(enclosed, "/./") && !contains(enclosed, "/../") &&
         !has_control_character(text);
}

bool is_needed_file(std::string_view path, Contents contents) {
  if (path == kToolTemplateFile) return true;
  // Mistral's repositories hold their weights a second time, as consolidated*.safetensors.
  if (contains(path, "/") || has_control_character(path) || path.starts_with("consolidated")) return false;
  const std::string name(path);
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; };
  return is_vocabulary(path) || std::ranges::any_of(kTokenizerFiles, matches) ||
         (contents == Contents::Model && std::ranges::any_of(kOtherModelFiles, matches));
}

bool is_weight_file(std::string_view path) { return path.ends_with(".safetensors") && is_inner_path(path); }

bool is_weight_index(std::string_view path) {
  return path.ends_with(".safetensors.index.json") && is_needed_file(path, Contents::Model);
}

bool is_vocabulary(std::string_view path) { return std::ranges::count(kVocabularyFiles, path) > 0; }

}  // namespace moesaic::hub
