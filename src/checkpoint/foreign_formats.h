#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/error.h"

// These functions name the popular formats that moesaic does not read, and say what to do instead.
namespace moesaic {

// The model was found, but its files do not make up a safetensors checkpoint.
class NotACheckpoint : public Error {
 public:
  template <typename... Args>
  explicit NotACheckpoint(fmt::format_string<Args...> format, Args&&... args)
      : Error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Returns the reason to refuse a quantization method, such as "awq_marlin", if it is GGUF, AWQ or GPTQ.
std::optional<std::string> explain_foreign_method(std::string_view method);
// Returns the reason to refuse a format of this name.
std::string explain_foreign_format(std::string_view format);

bool is_gguf_name(std::string_view file);
// Returns whether the path is a GGUF file, or a folder whose only weights are such files.
bool holds_only_gguf(const std::filesystem::path& path);
// Throws the NotACheckpoint for a model that is in GGUF.
[[noreturn]] void refuse_gguf(std::string_view model);

}  // namespace moesaic
