#include <nlohmann/json.hpp>

#include "fuzz/fuzzing.h"
#include "text/jinja/template.h"

// The input is a template, which renders a fixed conversation. The limits are low, so that they are reached
// often and soon.
void moesaic::fuzz(std::string_view input) {
  static const Json variables = Json::parse(R"({
    "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>",
    "messages": [
      {"role": "system", "content": "Be brief."},
      {"role": "user", "content": " Wie ist das Wetter in 北京? "},
      {"role": "assistant", "content": "<think>\nhm\n</think>",
       "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"a": [1, 2.5, null]}}}]},
      {"role": "tool", "content": "12"}],
    "tools": [{"type": "function", "function": {"name": "f", "description": "d",
               "parameters": {"type": "object", "properties": {"a": {"type": "array"}}}}}]})");
  jinja::Template(input).render(variables, {.tm_mday = 1},
                                {.steps = 50'000,
                                 .depth = 200,
                                 .string_bytes = 1 << 20,
                                 .list_items = 1 << 14,
                                 .memory_bytes = 1 << 25});
}
