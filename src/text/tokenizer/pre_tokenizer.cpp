#include "text/tokenizer/pre_tokenizer.h"

#include <fmt/core.h>

#include <string>
#include <utility>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

using Sink = PreTokenizer::Sink;
using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// The class has Unicode's punctuation, and ASCII's symbols as well.
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// Each step calls the next, so this bounds the depth of the stack.
constexpr std::size_t kMaxSteps = 256;

// Behavior says what becomes of a delimiter.
enum class Behavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior read_behavior(const JsonView& setting) {
  const std::string& name = setting.required_string();
  if (name == "Removed") return Behavior::Removed;
  if (name == "Isolated") return Behavior::Isolated;
  if (name == "MergedWithPrevious") return Behavior::MergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::MergedWithNext;
  if (name == "Contiguous") return Behavior::Contiguous;
  setting.reject("not supported");
}

// Returns whether two neighbouring parts belong to one word.
bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::MergedWithPrevious: return !left_is_delimiter && right_is_delimiter;
    case Behavior::MergedWithNext: return left_is_delimiter && !right_is_delimiter;
    case Behavior::Contiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

// With `invert`, the delimiters are what lies between the matches.
Step split_on(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Word word, const Sink& sink) {
    std::string_view open = word.text.substr(0, 0);
    bool after_delimiter = false;
    const auto close = [&] {
      if (open.empty() || (behavior == Behavior::Removed && after_delimiter)) return;
      sink({open, word.opens_input && open.data() == word.text.data()});
    };
    pattern.partition(word.text, [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (joins(behavior, after_delimiter, is_delimiter)) {
        open = {open.data(), open.size() + part.size()};
      } else {
        close();
        open = part;
      }
      after_delimiter = is_delimiter;
    });
    close();
  };
}

void add_byte_level(const JsonView& setting, std::vector<Step>& steps) {
  if (setting["add_prefix_space"].boolean().value_or(true)) {
    steps.push_back([](Word word, const Sink& sink) {
      sink({std::string(word.text.starts_with(' ') ? "" : " ").append(word.text), word.opens_input});
    });
  }
  if (setting["use_regex"].boolean().value_or(true)) {
    steps.push_back(split_on(Pattern::regex(kGpt2Words, setting.where()), Behavior::Isolated));
  }
  steps.push_back([](Word word, const Sink& sink) { sink({to_byte_alphabet(word.text), word.opens_input}); });
}

void add_metaspace(const JsonView& setting, std::vector<Step>& steps) {
  const Metaspace metaspace(setting);
  steps.push_back([metaspace](Word word, const Sink& sink) {
    sink({metaspace.mark_spaces(word.text, word.opens_input), word.opens_input});
  });
  if (setting["split"].boolean().value_or(true)) {
    steps.push_back(split_on(Pattern::literal(metaspace.mark(), setting.where()), Behavior::MergedWithNext));
  }
}

Step read_split(const JsonView& setting) {
  const auto regex = [&](std::string_view source) { return Pattern::regex(source, setting.where()); };
  const std::string& type = setting["type"].required_string();
  if (type == "Split") {
    return split_on(Pattern::read(setting["pattern"]), read_behavior(setting["behavior"]),
                    setting["invert"].boolean().value_or(false));
  }
  if (type == "Digits") {
    const bool individual = setting["individual_digits"].boolean().value_or(false);
    return split_on(regex(R"(\p{N})"), individual ? Behavior::Isolated : Behavior::Contiguous);
  }
  if (type == "Punctuation") {
    return split_on(regex(kPunctuation),
                    setting["behavior"] ? read_behavior(setting["behavior"]) : Behavior::Isolated);
  }
  if (type == "Whitespace") {
    return split_on(regex(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacters)), Behavior::Removed,
                    /*invert=*/true);
  }
  if (type == "WhitespaceSplit") return split_on(regex(R"(\s)"), Behavior::Removed);
  if (type == "CharDelimiterSplit") {
    return split_on(Pattern::literal(read_character(setting["delimiter"]), setting.where()),
                    Behavior::Removed);
  }
  setting["type"].reject("not supported");
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonView& setting, std::optional<RegexReplacement> replacement) {
  for (const JsonView& step : pipeline_steps(setting, "pretokenizers")) {
    const std::string& type = step["type"].required_string();
    if (type == "ByteLevel") {
      add_byte_level(step, steps_);
    } else if (type == "Metaspace") {
      add_metaspace(step, steps_);
    } else if (replacement && step["pattern"]["Regex"].string() == replacement->from) {
      steps_.push_back(split_on(Pattern::regex(replacement->to, step.where()), Behavior::Isolated));
    } else {
      steps_.push_back(read_split(step));
    }
  }
  if (steps_.size() > kMaxSteps) setting.reject(fmt::format("more than {} steps", kMaxSteps));
}

void PreTokenizer::run_from(std::size_t step, Word word, const Sink& sink) const {
  if (step == steps_.size()) return sink(word);
  const auto rest = [&](Word part) { run_from(step + 1, part, sink); };
  steps_[step](word, std::cref(rest));
}

}  // namespace moesaic
