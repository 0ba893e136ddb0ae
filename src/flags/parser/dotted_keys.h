#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// A dotted key is typed as --flag.a.b VALUE, or --flag.a.b+ X,Y
struct DottedKey {
  std::string path;  // "a.b" or "a.b+"
  std::string value;
};

// Returns the JSON object that the keys of one flag build on `base`. A value is read as JSON, else as a size,
// else as text. Objects merge and lists join; otherwise a later value replaces an earlier one.
std::string merge_dotted_keys(const std::vector<DottedKey>& keys, std::string_view base = "{}");

}  // namespace moesaic
