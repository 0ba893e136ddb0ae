#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "core/json_view.h"

namespace moesaic {

// A Word is a segment of text that no token crosses the ends of. It is never empty.
struct Word {
  std::string_view text;
  bool opens_input;
};

// A PreTokenizer is the `pre_tokenizer` of tokenizer.json. It cuts text into words, and may respell them.
class PreTokenizer {
 public:
  // The word's text lives only for the call.
  using Sink = std::function<void(Word)>;
  using Step = std::function<void(Word, const Sink&)>;

  // If `is_qwen3_5`, Qwen2's regex gives way to Qwen3.5's, as in transformers. Qwen3.5's checkpoints name
  // Qwen2's class, so tools that saved them again wrote the wrong regex, which splits words at their marks.
  explicit PreTokenizer(const JsonView& setting, bool is_qwen3_5 = false);

  void split(Word word, const Sink& sink) const { run_from(0, word, sink); }

 private:
  void run_from(std::size_t step, Word word, const Sink& sink) const;

  std::vector<Step> steps_;
};

}  // namespace moesaic
