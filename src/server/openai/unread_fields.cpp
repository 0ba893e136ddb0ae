#include "server/openai/unread_fields.h"

#include <algorithm>
#include <array>

#include "core/log.h"

namespace moesaic {
namespace {

// Clients choose the names, so the log must not grow with them.
constexpr std::size_t kMaxReportedFields = 256;

struct UnsupportedField {
  std::string_view name;
  std::string_view neutral_values;  // a JSON array; null is always neutral
};

constexpr UnsupportedField kUnsupportedFields[] = {
    // vLLM's fields
    {"use_beam_search", "[false]"},
    {"prompt_embeds", "[]"},
    {"kv_transfer_params", "[{}]"},
    {"ec_transfer_params", "[{}]"},
    {"logits_processors", "[[]]"},
    {"logprob_token_ids", "[[]]"},
    {"repetition_detection", "[]"},
    {"watermarking", "[false]"},
    {"return_weight_versions", "[false]"},
    {"guided_whitespace_pattern", "[]"},
    // OpenAI's fields
    {"suffix", R"([""])"},
    {"functions", "[[]]"},
    {"function_call", R"(["none", "auto"])"},
    {"audio", "[]"},
    {"modalities", R"([["text"], []])"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options", "[]"},
    {"moderation", "[]"},
};

constexpr UnsupportedField kUnsupportedOutputOptions[] = {
    {"whitespace_pattern", "[]"},
};

// These lists name the fields that are read, with a space on both sides of each name.
constexpr std::string_view kGenerationFields =
    " model n best_of max_tokens min_tokens temperature top_p top_k min_p seed repetition_penalty "
    "presence_penalty frequency_penalty logit_bias allowed_token_ids bad_words stop stop_token_ids "
    "ignore_eos include_stop_str_in_output skip_special_tokens add_special_tokens truncate_prompt_tokens "
    "truncation_side response_format structured_outputs structural_tag guided_json guided_regex "
    "guided_choice guided_grammar logprobs prompt_logprobs echo return_token_ids return_tokens_as_token_ids "
    "stream stream_options stream_interval priority cache_salt request_id thinking_token_budget ";
constexpr std::string_view kTemplateFields =
    " messages tools tool_choice documents chat_template chat_template_kwargs reasoning_effort "
    "add_generation_prompt continue_final_message ";
constexpr std::string_view kChatFields =
    " max_completion_tokens top_logprobs parallel_tool_calls include_reasoning return_prompt_text ";
constexpr std::string_view kTokenizeFields = " model prompt add_special_tokens return_token_strs ";

using NameLists = std::array<std::string_view, 3>;

NameLists fields_of(std::string_view route) {
  if (route == "/v1/chat/completions") return {kGenerationFields, kTemplateFields, kChatFields};
  if (route == "/v1/completions") return {kGenerationFields, " prompt "};
  if (route == "/tokenize") return {kTokenizeFields, kTemplateFields};
  return {" model tokens "};
}

void reject_any(const JsonView& object, std::span<const UnsupportedField> unsupported) {
  for (const auto& [name, neutral_values] : unsupported) {
    const JsonView field = object[name];
    if (!field || field.is_one_of(neutral_values)) continue;
    const std::string_view listed = neutral_values.substr(1, neutral_values.size() - 2);
    field.reject(listed.empty() ? "is not supported"
                                : fmt::format("is not supported, other than as {}", listed));
  }
}

}  // namespace

void reject_unsupported_fields(const JsonView& request) {
  reject_any(request, kUnsupportedFields);
  reject_any(request["structured_outputs"], kUnsupportedOutputOptions);
  const int samples = request["n"].integer(0).value_or(1);
  if (request["best_of"].integer(1).value_or(1) > std::max(samples, 1))
    request["best_of"].reject("is not supported above `n`");
}

void UnknownFieldLog::report(std::string_view route, const JsonView& request) {
  report_keys(route, request, fields_of(route));
  if (!route.starts_with("/v1/")) return;
  report_keys(route, request["stream_options"], NameLists{" include_usage continuous_usage_stats "});
  report_keys(route, request["structured_outputs"],
              NameLists{" json json_object regex choice grammar structural_tag disable_any_whitespace "
                        "disable_additional_properties "});
}

void UnknownFieldLog::report_keys(std::string_view route, const JsonView& object,
                                  std::span<const std::string_view> known_lists) {
  for (const std::string& key : object.keys()) {
    const auto lists_key = [word = ' ' + key + ' '](std::string_view names) {
      return names.find(word) != names.npos;
    };
    if (key.find(' ') == key.npos && std::ranges::any_of(known_lists, lists_key)) continue;
    const std::lock_guard lock(mutex_);
    if (reported_.size() == kMaxReportedFields) return;
    const JsonView field = object[key];
    const std::string name = fmt::format("{:?} of {}", fmt::format("{:.100}", field.path()), route);
    if (!field || !reported_.insert(name).second) continue;
    log::warning("The request field {} has no effect", name);
    if (reported_.size() == kMaxReportedFields)
      log::warning("{} request fields have had no effect; further ones are not logged", kMaxReportedFields);
  }
}

}  // namespace moesaic
