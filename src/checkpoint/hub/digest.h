#pragma once

#include <filesystem>
#include <string_view>

namespace moesaic::hub {

// `hash` is in hexadecimal: a SHA-256 of the bytes, or a git blob id.
bool file_has_hash(const std::filesystem::path& path, std::string_view hash);

}  // namespace moesaic::hub
