#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_view.h"

namespace moesaic {

// A Normalizer is the `normalizer` of tokenizer.json. It rewrites text before the text is cut into words.
class Normalizer {
 public:
  explicit Normalizer(const JsonView& setting);

  std::string operator()(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace moesaic
