#pragma once

#include <array>
#include <cstddef>
#include <string_view>

// Every name that becomes part of a path in the cache passes one of these checks first.
namespace moesaic::hub {

inline constexpr std::size_t kSha1Digits = 40;
inline constexpr std::size_t kSha256Digits = 64;

bool is_model_id(std::string_view text);  // "name" or "owner/name"
bool is_revision(std::string_view text);  // a branch, a tag, a commit, or a ref such as "refs/pr/1"
bool is_hash(std::string_view text, std::size_t digits);
bool is_inner_path(std::string_view text);  // relative, and with no part that is empty, "." or ".."

// A tokenizer needs one of these files.
inline constexpr std::array kVocabularyFiles = {"tokenizer.json", "tokenizer.model", "tiktoken.model"};

// Says what is wanted of a repository. A model includes its tokenizer.
enum class Contents { Model, Tokenizer };

// Returns whether serving reads this file of a repository, unless an index names other weights.
bool is_needed_file(std::string_view path, Contents contents);
bool is_weight_file(std::string_view path);  // in any folder
bool is_weight_index(std::string_view path);
bool is_vocabulary(std::string_view path);

}  // namespace moesaic::hub
