#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Scope holds the variables of the template, a loop iteration, a macro call or a block. Scopes are shared,
// because a macro keeps the scope that it was defined in. The names are views into the syntax tree.
class Scope {
 public:
  explicit Scope(std::shared_ptr<Scope> parent) : parent_(std::move(parent)) { memory_.add(sizeof(Scope)); }

  // Looks in the enclosing scopes too, and returns null if the name is absent.
  const Value* find(std::string_view name) {
    for (Scope* scope = this; scope; scope = scope->parent_.get()) {
      if (const Value* value = scope->find_here(name)) return value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* existing = find_here(name)) {
      *existing = std::move(value);
      return;
    }
    memory_.add(sizeof(variables_.front()));
    variables_.emplace_back(name, std::move(value));
  }

 private:
  Value* find_here(std::string_view name) {
    // The search costs no step for the few short names of a real template.
    constexpr std::size_t kNameBytesPerStep = 256;
    spend_steps(variables_.size() * (name.size() + kBytesPerStep) / kNameBytesPerStep);
    for (auto& [known, value] : variables_) {
      if (known == name) return &value;
    }
    return nullptr;
  }

  std::shared_ptr<Scope> parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  Reservation memory_;
};

using ScopePtr = std::shared_ptr<Scope>;

inline ScopePtr inner_scope(ScopePtr parent) { return std::make_shared<Scope>(std::move(parent)); }

}  // namespace moesaic::jinja
