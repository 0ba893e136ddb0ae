#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Loop is the `loop` variable, which also drives its loop.
class Loop final : public Object {
 public:
  // A Condition is the `if` of a `for` tag. As in Jinja it runs as late as possible, since the body may
  // change its answer.
  using Condition = std::function<bool(const Value& item)>;
  // A Recursion renders the loop for other items, one level deeper.
  using Recursion = std::function<Value(const Value& iterable)>;

  // Either function may be empty.
  Loop(Items source, Condition condition, Recursion recursion, int depth);

  // Returns nullopt when the items are used up.
  std::optional<Value> advance();
  // Releases the items and the functions, as the object itself lasts until the render ends.
  void finish() { state_.reset(); }

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  struct State {
    Items source;
    Condition condition;
    Recursion recursion;
    std::size_t examined = 0;
    std::vector<std::uint32_t> accepted;  // positions in `source`, if there is a condition
    std::optional<Value> last_changed;
    Reservation memory;
  };

  State& state();
  // Returns the item of iteration `index`, or null if there are fewer iterations.
  const Value* item(std::size_t index);
  std::size_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  std::unique_ptr<State> state_;
  std::size_t started_ = 0;  // This counts iterations, the present one included.
  int depth_;
};

}  // namespace moesaic::jinja
