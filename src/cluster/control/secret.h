#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The secret that the nodes of a deployment share, and the file that holds it unless one is given.
namespace moesaic::control {

inline constexpr const char* kSecretVariable = "MOESAIC_DATA_PARALLEL_SECRET";
inline constexpr const char* kSecretFlag = "--data-parallel-secret-file";

// Removes what editors and shells put around a secret. Throws an Error that names `source` if nothing is
// left.
std::string trim_secret(std::string_view text, std::string_view source);

// Returns the file in this user's configuration folder, or nothing if the user has no such folder.
std::optional<std::filesystem::path> default_secret_file();

// Returns the head's secret. Of several processes that create the file at once, all get the same secret.
// Throws an Error if the file cannot be made, is empty, or is not private to this user.
std::string read_or_create_secret(const std::filesystem::path& file);
// Returns a node's secret, or nothing if there is no such file. A copy that has lost its mode is made private
// again.
std::optional<std::string> read_copied_secret(const std::filesystem::path& file);

// Returns the key for TLS. It is slow to compute, since whoever sees a handshake can test guesses against it.
std::string derive_key(const std::string& secret, const std::string& salt);

}  // namespace moesaic::control
