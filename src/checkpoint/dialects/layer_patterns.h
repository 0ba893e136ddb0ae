#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct re_pattern_buffer;

namespace moesaic {

// Holds a compressed-tensors list of targets, or of layers to ignore. An entry is a layer's name, a class
// such as "Linear", or "re:" and a Python regex that is anchored at the start only.
class LayerPatterns {
 public:
  // Throws an Error for a bad regex. A later entry replaces an equal one.
  void add(const std::string& entry, int value);

  // Returns the value of the best entry. Names come before regexes, and those are tried in alphabetical
  // order.
  std::optional<int> find(std::string_view name) const;
  std::optional<int> find_class(std::string_view name) const;

 private:
  struct Regex {
    std::shared_ptr<re_pattern_buffer> compiled;
    int value;
  };

  std::map<std::string, int, std::less<>> names_;
  std::map<std::string, Regex> regexes_;
};

}  // namespace moesaic
