#include "text/jinja/loop.h"

#include "core/error.h"
#include "text/jinja/builtins/arguments.h"
#include "text/jinja/function.h"
#include "text/jinja/operators.h"

namespace moesaic::jinja {

Loop::Loop(Items source, Condition condition, Recursion recursion, int depth)
    : state_(new State{std::move(source), std::move(condition), std::move(recursion)}), depth_(depth) {}

Loop::State& Loop::state() {
  if (!state_) fail("'loop' is used after its loop has ended");
  return *state_;
}

const Value* Loop::item(std::size_t index) {
  State& s = state();
  if (!s.condition) return index < s.source.size() ? &s.source[index] : nullptr;
  while (s.accepted.size() <= index && s.examined < s.source.size()) {
    const std::size_t position = s.examined++;
    if (!s.condition(s.source[position])) continue;
    s.memory.add(sizeof(std::uint32_t));
    s.accepted.push_back(position);
  }
  return index < s.accepted.size() ? &s.source[s.accepted[index]] : nullptr;
}

std::size_t Loop::length() {
  item(SIZE_MAX);
  return state().condition ? state().accepted.size() : state().source.size();
}

std::optional<Value> Loop::advance() {
  spend_steps(1);
  const Value* next = item(started_);
  if (!next) return std::nullopt;
  ++started_;
  return *next;
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (name == "index0") return started_ - 1;
  if (name == "index") return started_;
  if (name == "first") return started_ == 1;
  if (name == "last") return item(started_) == nullptr;
  if (name == "length") return length();
  if (name == "revindex0") return length() - started_;
  if (name == "revindex") return length() - started_ + 1;
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "previtem")
    return started_ > 1 ? *item(started_ - 2) : Value::undefined("there is no previous item");
  if (name == "nextitem") return item(started_) ? *item(started_) : Value::undefined("there is no next item");
  if (name == "cycle") return Function::make([this](const Arguments& arguments) { return cycle(arguments); });
  if (name == "changed")
    return Function::make([this](const Arguments& arguments) { return changed(arguments); });
  return std::nullopt;
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) fail("no items for cycling given");
  return arguments.positional[(started_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  const Value values = Value::tuple(arguments.positional);
  const std::optional<Value> before = std::exchange(state().last_changed, values);
  return !before || !equal(*before, values);
}

Value Loop::call(const Arguments& arguments) {
  if (!state().recursion) fail("the loop must be marked 'recursive' to be called");
  return state().recursion(arguments.bind({{"iterable"}})[0]);
}

}  // namespace moesaic::jinja
