#include "text/jinja/access.h"

#include <algorithm>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/function.h"
#include "text/jinja/printing.h"

namespace moesaic::jinja {
namespace {

bool is_mutating_method(const Value& subject, std::string_view name) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  if (subject.is(Kind::Dict)) return among({"clear", "pop", "popitem", "setdefault", "update"});
  return subject.is(Kind::List) &&
         among({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

// Returns `count` code points or items from `first`. The result shares the subject's storage.
Value contiguous_part(const Value& subject, std::size_t first, std::size_t count) {
  if (!subject.is_string()) return subject.subarray(first, count);
  std::string_view text = subject.text();
  if (subject.length() == text.size()) return subject.substring(text.substr(first, count));
  const std::size_t behind = subject.length() - first - count;
  if (first <= behind) {
    text.remove_prefix(utf8::byte_offset(text, first));
    text = text.substr(0, utf8::byte_offset(text, count));
  } else {
    for (std::size_t i = 0; i < behind; ++i) utf8::pop_back(text);
    std::string_view before = text;
    for (std::size_t i = 0; i < count; ++i) utf8::pop_back(before);
    text.remove_prefix(before.size());
  }
  spend_on_text(std::min(first, behind));
  return subject.substring(text);
}

// Returns every `step`-th code point or item, from the back if `step` is negative.
Value strided(const Value& part, std::int64_t step) {
  const std::int64_t length = part.length(), stride = std::abs(step);
  if (part.is_string()) {
    spend_steps(length);
    std::string picked;
    std::string_view rest = part.text();
    for (std::int64_t i = 0; i < length; ++i) {
      const char32_t c = step > 0 ? utf8::pop_front(rest) : utf8::pop_back(rest);
      if (i % stride == 0) picked += utf8::encode(c);
    }
    return Value(std::move(picked)).as(part.kind());
  }
  std::vector<Value> picked;
  for (std::int64_t i = 0; i < length; i += stride)
    picked.push_back(part.items()[step > 0 ? i : length - 1 - i]);
  return Value::array(part.kind(), std::move(picked));
}

}  // namespace

std::optional<Value> find_attribute(const Value& subject, std::string_view name) {
  subject.require_defined();
  if (Object* object = subject.object()) return object->attribute(name);
  if (const Builtin* method = find_method(subject, name)) {
    return Function::make([=](const Arguments& arguments) { return (*method)(subject, arguments); });
  }
  if (is_mutating_method(subject, name)) {
    return Value::undefined(
        fmt::format("access to attribute '{}' of '{}' object is unsafe.", name, subject.type_name()));
  }
  if (subject.is(Kind::Group) && subject.length() == 2 && (name == "grouper" || name == "list")) {
    return subject.items()[name == "grouper" ? 0 : 1];
  }
  return std::nullopt;
}

Value missing_attribute(const Value& subject, std::string_view name) {
  if (subject.is(Kind::None)) return Value::undefined(fmt::format("'None' has no attribute '{}'", name));
  return Value::undefined(fmt::format("'{} object' has no attribute '{}'", subject.type_name(), name));
}

Value get_attribute(const Value& subject, std::string_view name) {
  if (std::optional<Value> attribute = find_attribute(subject, name)) return std::move(*attribute);
  const Value* item = subject.is(Kind::Dict) ? subject.dict().find_name(name) : nullptr;
  return item ? *item : missing_attribute(subject, name);
}

Value get_item(const Value& subject, const Value& key) {
  subject.require_defined();
  if (subject.is(Kind::Dict) && is_hashable(key)) {
    if (const Value* item = subject.dict().find(key)) return *item;
  } else if (subject.is_indexable() && key.is_integer()) {
    const std::int64_t length = subject.length();
    const std::int64_t index = key.index() < 0 ? key.index() + length : key.index();
    if (0 <= index && index < length) {
      return subject.is_string() ? contiguous_part(subject, index, 1) : subject.items()[index];
    }
  }
  if (!key.is_string())
    return Value::undefined(fmt::format("{} object has no element {}", subject.type_name(), repr(key)));
  std::optional<Value> attribute = find_attribute(subject, key.text());
  return attribute ? std::move(*attribute) : missing_attribute(subject, key.text());
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  subject.require_defined();
  if (!subject.is_indexable()) fail("'{}' object cannot be sliced", subject.type_name());
  const std::int64_t stride = step.is(Kind::None) ? 1 : step.index();
  if (stride == 0) fail("slice step cannot be zero");

  // With a negative step, a bound stands for the gap after its item, not the gap before it.
  const std::int64_t length = subject.length();
  const auto gap = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Kind::None)) return fallback;
    return std::clamp<std::int64_t>(bound.index() + (bound.index() < 0 ? length : 0) + (stride < 0), 0,
                                    length);
  };
  const std::int64_t low = gap(stride > 0 ? start : stop, 0), high = gap(stride > 0 ? stop : start, length);
  const Value part = contiguous_part(subject, low, std::max<std::int64_t>(high - low, 0));
  return stride == 1 ? part : strided(part, stride);
}

}  // namespace moesaic::jinja
