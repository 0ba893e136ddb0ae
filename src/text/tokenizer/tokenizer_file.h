#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_view.h"
#include "text/tokenizer/string_list.h"
#include "text/tokenizer/vocabulary.h"

namespace moesaic {

// Tables are indexed by id, so one wild id must not size them. The largest real vocabularies have 2^18
// tokens.
inline constexpr TokenId kMaxTokenId = (1 << 22) - 1;

// A TokenizerFile is a parsed tokenizer.json. Its two long tables never become JSON values, which would take
// many times the memory.
struct TokenizerFile {
  static TokenizerFile read(const std::filesystem::path& path);

  JsonView settings;  // This has everything else; `model.vocab` and `model.merges` are empty here.
  Vocabulary vocabulary;
  StringList merges;  // the left and right piece of each merge in turn, best first
};

// Returns the components of a pipeline stage, with each {"type": "Sequence", `list_key`: [...]} opened up.
std::vector<JsonView> pipeline_steps(const JsonView& stage, std::string_view list_key);
// Reads a string of exactly one character.
std::string read_character(const JsonView& value);
TokenId read_token_id(const JsonView& value);

}  // namespace moesaic
