#pragma once

// Names in a model's folder on which serving, downloading and quantizing must agree.
namespace moesaic {

// The only file outside the top level that serving reads, and its folder.
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";
inline constexpr const char* kToolTemplateFolder = "additional_chat_templates";

}  // namespace moesaic
