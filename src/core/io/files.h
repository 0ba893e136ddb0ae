#pragma once

#include <filesystem>
#include <string>

namespace moesaic {

// Throws an Error that names the file and the system's reason.
std::string read_file(const std::filesystem::path& path);

}  // namespace moesaic
