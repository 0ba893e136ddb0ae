#pragma once

#include <filesystem>

#include "text/tokenizer/setting.h"
#include "text/tokenizer/string_list.h"
#include "text/tokenizer/vocabulary.h"

namespace moesaic {

// tokenizer.json. Its two long tables never become JSON values, which would take many times the memory.
struct TokenizerFile {
  static TokenizerFile read(const std::filesystem::path& path);

  Setting settings;  // everything else: `model.vocab` and `model.merges` are empty here
  Vocabulary vocabulary;
  StringList merges;  // the left and right piece of each merge in turn, best first
};

}  // namespace moesaic
