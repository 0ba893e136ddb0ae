#include "text/jinja/builtins/globals.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/builtins/arguments.h"
#include "text/jinja/function.h"
#include "text/jinja/printing.h"

namespace moesaic::jinja {
namespace {

class Cycler final : public Object {
 public:
  explicit Cycler(Items items) : items_(std::move(items)) {}

  std::string_view type_name() const override { return "Cycler"; }

  std::optional<Value> attribute(std::string_view name) override {
    if (name == "current") return items_[position_];
    if (name == "next") {
      return Function::make([this](const Arguments&) {
        return items_[std::exchange(position_, (position_ + 1) % items_.size())];
      });
    }
    if (name != "reset") return std::nullopt;
    return Function::make([this](const Arguments&) {
      position_ = 0;
      return kNone;
    });
  }

 private:
  Items items_;
  std::size_t position_ = 0;
};

Value make_cycler(const Arguments& arguments) {
  if (arguments.positional.empty()) fail("cycler() needs at least one item");
  return Workspace::current().make<Cycler>(Items(Value::list(arguments.positional)));
}

Value make_joiner(const Arguments& arguments) {
  return Function::make(
      [separator = arguments.bind({{"sep", ", "}})[0], used = false](const Arguments&) mutable {
        return std::exchange(used, true) ? separator : Value("");
      });
}

Value make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("{}() takes at most 1 positional argument", arguments.callee);
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& entry :
         (source.is(Kind::Dict) ? source.dict().view(Kind::DictItems) : source).iterate()) {
      const Items pair = entry.unpack(2);
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) dict.set(key, value);
  return dict;
}

Value make_namespace(const Arguments& arguments) {
  const Value initial = make_dict(arguments);
  Namespace* result = Workspace::current().make<Namespace>();
  for (const auto& [key, value] : initial.dict()) result->set(key.text(), value);
  return result;
}

Value make_range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind({{"start"}, {"stop", kNone}, {"step", 1}});
  const bool from_zero = arguments.positional.size() == 1;
  const std::int64_t start = from_zero ? 0 : first.index(), stop = (from_zero ? first : second).index();
  const std::int64_t step = third.index();
  if (step == 0) fail("range() step must not be zero");
  const std::size_t count = std::max<std::int64_t>((stop - start + step + (step > 0 ? -1 : 1)) / step, 0);
  const std::size_t limit = Workspace::current().limits().range_items;
  if (count > limit) fail("a range exceeded the limit of {} items", limit);
  std::vector<Value> items(count);
  for (std::int64_t i = 0; i < std::ssize(items); ++i) items[i] = start + i * step;
  return Value::array(Kind::Range, std::move(items));
}

Value raise_exception(const Arguments& arguments) {
  fail("{}", stringify(arguments.bind({{"message"}})[0]).text());
}

Value format_time(const std::tm& time, const Value& format) {
  constexpr std::size_t kMaxBytes = 4096;
  // Python fills in two things itself: microseconds, and the time zone, which `datetime.now()` lacks.
  std::string pattern;
  spend_steps(format.text().size());
  for (std::string_view rest = format.text(); !rest.empty();) {
    const std::string_view piece = rest.substr(0, rest.starts_with('%') ? 2 : 1);
    if (piece != "%z" && piece != "%Z") pattern += piece == "%f" ? "000000" : piece;
    rest.remove_prefix(piece.size());
  }
  // The leading space tells an empty result from one that did not fit.
  char text[kMaxBytes];
  const std::size_t size = std::strftime(text, sizeof text, (" " + pattern).c_str(), &time);
  if (size == 0) fail("strftime_now() exceeded the limit of {} bytes", kMaxBytes);
  return std::string_view(text + 1, size - 1);
}

}  // namespace

void Namespace::set(std::string_view name, Value value) {
  if (attributes_.set(name, std::move(value))) memory_.add(Dict::kBytesPerEntry);
}

std::string Namespace::repr() const { return fmt::format("<Namespace {}>", jinja::repr(attributes_)); }

std::optional<Value> Namespace::attribute(std::string_view name) {
  const Value* value = attributes_.find_name(name);
  return value ? std::optional(*value) : std::nullopt;
}

Dict global_functions(const std::tm& now) {
  Dict functions;
  functions.set("cycler", Function::make(make_cycler));
  functions.set("dict", Function::make(make_dict));
  functions.set("joiner", Function::make(make_joiner));
  functions.set("namespace", Function::make(make_namespace));
  functions.set("raise_exception", Function::make(raise_exception));
  functions.set("range", Function::make(make_range));
  functions.set("strftime_now", Function::make([now](const Arguments& arguments) {
                  return format_time(now, arguments.bind({{"format"}})[0]);
                }));
  return functions;
}

}  // namespace moesaic::jinja
