#include "server/unsupported_fields.h"

#include <fmt/core.h>

#include <string_view>

namespace moesaic {
namespace {

struct UnsupportedField {
  std::string_view name;
  std::string_view neutral_values;  // a JSON array; null is always neutral
};

constexpr UnsupportedField kUnsupportedFields[] = {
    // Sampling
    {"presence_penalty", "[0]"},
    {"frequency_penalty", "[0]"},
    {"repetition_penalty", "[1]"},
    {"repetition_detection", "[]"},
    {"logit_bias", "[{}]"},
    {"logits_processors", "[[]]"},
    {"allowed_token_ids", "[]"},
    {"bad_words", "[[]]"},
    {"min_tokens", "[0]"},
    {"use_beam_search", "[false]"},
    {"length_penalty", "[1]"},
    {"best_of", "[1]"},
    // Structured output
    {"response_format", R"([{"type": "text"}])"},
    {"structured_outputs", "[{}]"},
    {"structural_tag", "[]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
    // Tool calls and reasoning
    {"tool_choice", R"(["auto", "none"])"},
    {"parallel_tool_calls", "[true]"},
    {"functions", "[[]]"},
    {"function_call", R"(["none"])"},
    {"include_reasoning", "[true]"},
    {"thinking_token_budget", "[]"},
    // Prompts and text
    {"suffix", R"([""])"},
    {"prompt_embeds", "[]"},
    {"truncate_prompt_tokens", "[]"},
    {"mm_processor_kwargs", "[{}]"},
    {"spaces_between_special_tokens", "[true]"},
    // Scheduling
    {"priority", "[0]"},
    {"kv_transfer_params", "[{}]"},
    {"vllm_xargs", "[{}]"},
};

}  // namespace

void reject_unsupported_fields(const Field& request) {
  for (const auto& [name, neutral_values] : kUnsupportedFields) {
    const Field field = request[name];
    if (!field || field.is_one_of(neutral_values)) continue;
    const std::string_view listed = neutral_values.substr(1, neutral_values.size() - 2);
    field.reject(listed.empty() ? "is not supported"
                                : fmt::format("is not supported, other than as {}", listed));
  }
}

}  // namespace moesaic
