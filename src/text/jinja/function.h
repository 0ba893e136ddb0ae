#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Function is native code as a value: a global function, or a method together with its subject.
class Function final : public Object {
 public:
  using Body = std::function<Value(const Arguments&)>;
  static Value make(Body body) { return Workspace::current().make<Function>(std::move(body)); }

  explicit Function(Body body) : body_(std::move(body)) {}
  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  Body body_;
};

}  // namespace moesaic::jinja
