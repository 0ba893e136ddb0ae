#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace moesaic {

// Returns the file's bytes as they are, for a file that is binary or is only copied. Throws an Error that
// names the file and the system's reason.
std::string read_file(const std::filesystem::path& path);

struct TextFileOptions {
  std::size_t max_bytes = std::size_t{1} << 30;
  // YAML's specification allows UTF-16, which is what Windows PowerShell writes.
  bool allows_utf16 = false;
  // A reader that checks its own values turns this off, so that a comment may be in any 8-bit encoding.
  bool checks_utf8 = true;
};

// Returns the file's text as valid UTF-8, without a byte order mark, and with "\n" for every line ending.
// Throws an Error that names the file and the cause if it is unreadable, too large, or in another encoding.
std::string read_text_file(const std::filesystem::path& path, const TextFileOptions& options = {});
// Does the same for a file's bytes that have come from elsewhere. Errors open with `name`.
std::string decode_text(std::string text, const std::string& name, const TextFileOptions& options = {});

}  // namespace moesaic
