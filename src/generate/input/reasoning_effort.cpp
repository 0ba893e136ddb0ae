#include "generate/input/reasoning_effort.h"

#include <nlohmann/json.hpp>

#include "generate/request.h"
#include "generate/request_error.h"

namespace moesaic {
namespace {

// The template would print any word, but the model knows only three, so an effort beyond them takes the
// nearest.
void fit_effort_to_harmony(Json& effort, std::string_view field) {
  if (effort == "minimal") effort = "low";
  if (effort == "xhigh" || effort == "max") effort = "high";
  if (effort != "low" && effort != "medium" && effort != "high")
    reject_field(field, R"(must be "low", "medium" or "high" for this model)");
}

}  // namespace

void apply_reasoning_effort(Chat& chat, const GeneratorOptions& options, bool is_harmony) {
  Json& arguments = chat.conversation.arguments;
  std::optional<std::string> effort = chat.reasoning_effort;
  std::optional<bool> thinking = chat.thinking;
  if (thinking == false)
    effort = options.anthropic_disabled_thinking_effort.value_or(is_harmony ? "low" : "none");
  if (effort) {
    const auto mapped = options.reasoning_effort_map.find(*effort);
    if (mapped != options.reasoning_effort_map.end()) effort = mapped->second;
    arguments.emplace("reasoning_effort", *effort);
    thinking = thinking == true || *effort != "none";
  }
  // Families of templates differ in the name of the switch.
  if (thinking && !arguments.contains("enable_thinking") && !arguments.contains("thinking"))
    arguments.update({{"enable_thinking", *thinking}, {"thinking", *thinking}});
  if (is_harmony && arguments.contains("reasoning_effort"))
    fit_effort_to_harmony(arguments["reasoning_effort"], chat.fields.reasoning_effort);
}

}  // namespace moesaic
