#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "core/json.h"
#include "text/jinja/limits.h"

namespace moesaic::jinja {

// A Template follows the Jinja dialect that transformers sets up for chat templates: the immutable sandbox,
// `trim_blocks`, `lstrip_blocks`, loop controls, `{% generation %}`, `tojson`, `raise_exception` and
// `strftime_now`. Every failure is an Error, which names the template's line where there is one.
class Template {
 public:
  explicit Template(std::string_view source);

  // `variables` is an object, and `now` is the local time that `strftime_now` formats. It may be called from
  // several threads at once.
  std::string render(const Json& variables, const std::tm& now, const Limits& limits = {}) const;

 private:
  struct Tree;
  std::shared_ptr<const Tree> tree_;
};

}  // namespace moesaic::jinja
