#pragma once

#include <cstddef>
#include <functional>
#include <optional>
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

  // A Split step whose regex is `from` takes `to` instead.
  struct RegexReplacement {
    std::string_view from, to;
  };

  explicit PreTokenizer(const JsonView& setting, std::optional<RegexReplacement> replacement = {});

  void split(Word word, const Sink& sink) const { run_from(0, word, sink); }

 private:
  void run_from(std::size_t step, Word word, const Sink& sink) const;

  std::vector<Step> steps_;
};

}  // namespace moesaic
