#pragma once

#include <ctime>
#include <optional>
#include <string_view>

#include "text/jinja/dict.h"
#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Namespace is the one value that a template can change: `{% set ns.name = value %}`.
class Namespace final : public Object {
 public:
  void set(std::string_view name, Value value);

  std::string_view type_name() const override { return "Namespace"; }
  std::string repr() const override;
  std::optional<Value> attribute(std::string_view name) override;

 private:
  Dict attributes_;
};

// Returns the functions that Jinja and transformers give every template. `now` is what `strftime_now`
// formats.
Dict global_functions(const std::tm& now);

}  // namespace moesaic::jinja
