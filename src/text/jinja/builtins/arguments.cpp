#include "text/jinja/builtins/arguments.h"

#include <algorithm>

#include "core/error.h"

namespace moesaic::jinja {

void Arguments::bind_into(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    fail("{}() takes at most {} argument(s), got {}", callee, parameters.size(), positional.size());
  }
  const auto open = parameters.subspan(positional.size());
  for (const auto& [key, value] : named) {
    if (std::none_of(open.begin(), open.end(), [&](const Parameter& p) { return p.name == key.text(); })) {
      fail("{}() got an unexpected keyword argument '{}'", callee, key.text());
    }
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Value* given = i < positional.size() ? &positional[i] : named.find_name(parameters[i].name);
    if (!given && !parameters[i].fallback)
      fail("{}() is missing its argument '{}'", callee, parameters[i].name);
    values[i] = given ? *given : *parameters[i].fallback;
  }
}

}  // namespace moesaic::jinja
