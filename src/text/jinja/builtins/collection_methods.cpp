#include <algorithm>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

// This file has only the methods that change nothing, because the sandbox refuses the others.
namespace moesaic::jinja {
namespace {

Value copy(const Value& immutable) { return immutable; }

Value get(const Value& dict, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", kNone}});
  const Value* value = dict.dict().find(key);
  return value ? *value : fallback;
}

Value keys(const Value& dict) { return dict.dict().view(Kind::DictKeys); }
Value values(const Value& dict) { return dict.dict().view(Kind::DictValues); }
Value dict_items(const Value& dict) { return dict.dict().view(Kind::DictItems); }

Value list_count(const Value& list, const Arguments& arguments) {
  const auto [wanted] = arguments.bind({{"value"}});
  return std::count_if(list.items().begin(), list.items().end(),
                       [&](const Value& item) { return equal(item, wanted); });
}

Value list_index(const Value& list, const Arguments& arguments) {
  const auto [wanted, start, stop] = arguments.bind({{"value"}, {"start", 0}, {"stop", kNone}});
  const Value region = get_slice(list, start, stop, kNone);
  for (const Value& item : region.items()) {
    if (equal(item, wanted)) return &item - list.items().data();
  }
  fail("{} is not in list", repr(wanted));
}

constexpr Builtin kDictMethods[] = {
    {"copy", copy}, {"get", get}, {"items", dict_items}, {"keys", keys}, {"values", values}};
constexpr Builtin kListMethods[] = {{"copy", copy}, {"count", list_count}, {"index", list_index}};

}  // namespace

std::span<const Builtin> dict_methods() { return kDictMethods; }
std::span<const Builtin> list_methods() { return kListMethods; }

}  // namespace moesaic::jinja
