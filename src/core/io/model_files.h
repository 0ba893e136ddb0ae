#pragma once

// Serving, downloading and quantizing must agree on these names in a model's folder.
namespace moesaic {

// This template is the only file outside the top level that serving reads.
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";
inline constexpr const char* kToolTemplateFolder = "additional_chat_templates";

}  // namespace moesaic
