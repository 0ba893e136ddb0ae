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
    {"use_beam_search", "[false]"},  {"suffix", R"([""])"},         {"prompt_embeds", "[]"},
    {"kv_transfer_params", "[{}]"},  {"logits_processors", "[[]]"}, {"repetition_detection", "[]"},
    {"thinking_token_budget", "[]"},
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
