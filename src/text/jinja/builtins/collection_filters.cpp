#include <algorithm>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

Value generator(std::vector<Value> items) { return Value::array(Kind::Generator, std::move(items)); }

// A Path is a filter's `attribute` argument: None for the item itself, an index, or a path such as
// "function.name".
class Path {
 public:
  explicit Path(const Value& attribute, Value fallback = kNone) : fallback_(std::move(fallback)) {
    if (attribute.is_string()) {
      for (const Value& part : split(attribute, ".", -1, Side::Front)) {
        const bool digits =
            part.truthy() && part.text().find_first_not_of("0123456789") == std::string_view::npos;
        keys_.push_back(digits ? Value(*parse_integer(part.text(), 10)) : part);
      }
    } else if (!attribute.is(Kind::None)) {
      keys_.push_back(attribute);
    }
  }

  Value operator()(Value item) const {
    spend_steps(1 + keys_.size());
    for (const Value& key : keys_) {
      item = get_item(item, key);
      if (item.is(Kind::Undefined) && !fallback_.is(Kind::None)) item = fallback_;
    }
    return item;
  }

 private:
  std::vector<Value> keys_;
  Value fallback_;
};

Value comparable(const Value& value, const Value& case_sensitive) {
  return value.is_string() && !case_sensitive.truthy() ? with_case(value, to_lower) : value;
}

struct Keyed {
  Value key;
  Value item;
};

template <typename KeyOf>
std::vector<Keyed> with_keys(const Value& iterable, KeyOf key_of) {
  std::vector<Keyed> keyed;
  for (const Value& item : iterable.iterate()) keyed.push_back({key_of(item), item});
  return keyed;
}

std::vector<Keyed> with_keys(const Value& iterable, const Path& path, const Value& case_sensitive) {
  return with_keys(iterable, [&](const Value& item) { return comparable(path(item), case_sensitive); });
}

void sort_by_key(std::vector<Keyed>& keyed, bool reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const Keyed& a, const Keyed& b) {
    return (reverse ? compare(b.key, a.key) : compare(a.key, b.key)) < 0;
  });
}

Value sorted_items(std::vector<Keyed> keyed, bool reverse) {
  sort_by_key(keyed, reverse);
  std::vector<Value> items;
  for (Keyed& entry : keyed) items.push_back(std::move(entry.item));
  return Value::list(std::move(items));
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", kNone}});
  std::vector<Path> paths;
  for (const Value& one :
       attribute.is_string() ? split(attribute, ",", -1, Side::Front) : std::vector{attribute}) {
    paths.emplace_back(one);
  }
  const auto key_of = [&](const Value& item) {
    std::vector<Value> key;
    for (const Path& path : paths) key.push_back(comparable(path(item), case_sensitive));
    return Value::list(std::move(key));
  };
  return sorted_items(with_keys(value, key_of), reverse.truthy());
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.text() != "key" && by.text() != "value") fail("dictsort() sorts by either \"key\" or \"value\"");
  const Path path(by.text() == "key" ? 0 : 1);
  return sorted_items(with_keys(value.dict().view(Kind::DictItems), path, case_sensitive), reverse.truthy());
}

Value groupby(const Value& value, const Arguments& arguments) {
  const auto [attribute, fallback, case_sensitive] =
      arguments.bind({{"attribute"}, {"default", kNone}, {"case_sensitive", false}});
  const Path path(attribute, fallback);
  std::vector<Keyed> keyed = with_keys(value, path, case_sensitive);
  sort_by_key(keyed, false);
  std::vector<Value> groups;
  for (auto next = keyed.begin(); next != keyed.end();) {
    const Keyed& head = *next;
    std::vector<Value> members{head.item};
    while (++next != keyed.end() && equal(next->key, head.key)) members.push_back(next->item);
    groups.push_back(Value::array(Kind::Group, {path(head.item), Value::list(std::move(members))}));
  }
  return Value::list(std::move(groups));
}

std::vector<Keyed> with_keys_from_arguments(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind({{"case_sensitive", false}, {"attribute", kNone}});
  return with_keys(value, Path(attribute), case_sensitive);
}

Value unique(const Value& value, const Arguments& arguments) {
  Dict seen;
  std::vector<Value> items;
  for (const auto& [key, item] : with_keys_from_arguments(value, arguments)) {
    if (seen.set(key, kNone)) items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool largest>
Value extreme(const Value& value, const Arguments& arguments) {
  const std::vector<Keyed> keyed = with_keys_from_arguments(value, arguments);
  if (keyed.empty()) return Value::undefined("No aggregated item, sequence was empty.");
  return std::min_element(keyed.begin(), keyed.end(),
                          [](const Keyed& a, const Keyed& b) {
                            return largest ? compare(a.key, b.key) > 0 : compare(a.key, b.key) < 0;
                          })
      ->item;
}

Value sum(const Value& value, const Arguments& arguments) {
  auto [attribute, total] = arguments.bind({{"attribute", kNone}, {"start", 0}});
  const Path path(attribute);
  for (const Value& item : value.iterate()) total = add(total, path(item));
  return total;
}

Value join_items(const Value& value, const Arguments& arguments) {
  const auto [between, attribute] = arguments.bind({{"d", ""}, {"attribute", kNone}});
  const Value glue = stringify(between);
  const Path path(attribute);
  TextBuilder out;
  std::string_view separator;
  for (const Value& item : value.iterate())
    out << std::exchange(separator, glue.text()) << stringify(path(item)).text();
  return out.take();
}

// Returns the arguments for the filter or test whose name is the positional argument `position`.
Arguments arguments_after(const Arguments& arguments, std::size_t position) {
  spend_steps(arguments.positional.size() + arguments.named.size());
  return {.callee = arguments.positional[position].text(),
          .positional = {arguments.positional.begin() + position + 1, arguments.positional.end()},
          .named = arguments.named};
}

Value map(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  std::vector<Value> items;
  if (arguments.positional.empty()) {
    const auto [attribute, fallback] = arguments.bind({{"attribute"}, {"default", kNone}});
    const Path path(attribute, fallback);
    for (const Value& item : value.iterate()) items.push_back(path(item));
  } else {
    const Arguments inner = arguments_after(arguments, 0);
    for (const Value& item : value.iterate()) items.push_back(apply_filter(inner.callee, item, inner));
  }
  return generator(std::move(items));
}

enum class Keep { Passing, Failing };
enum class Subject { Item, Attribute };

template <Keep keep, Subject subject>
Value select(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return generator({});
  const std::size_t test_position = subject == Subject::Attribute ? 1 : 0;
  if (arguments.positional.size() < test_position)
    fail("{}() is missing its attribute name", arguments.callee);
  const Path path(subject == Subject::Attribute ? arguments.positional[0] : kNone);
  const bool has_test = arguments.positional.size() > test_position;
  const Arguments inner = has_test ? arguments_after(arguments, test_position) : Arguments{};
  std::vector<Value> items;
  for (const Value& item : value.iterate()) {
    const bool passes = has_test ? apply_test(inner.callee, path(item), inner) : path(item).truthy();
    if (passes == (keep == Keep::Passing)) items.push_back(item);
  }
  return generator(std::move(items));
}

Value batch(const Value& value, const Arguments& arguments) {
  const auto [size, fill] = arguments.bind({{"linecount"}, {"fill_with", kNone}});
  if (size.index() < 1) fail("batch() expects a positive size");
  const Value all = Value::list(value.iterate().to_vector());
  std::vector<Value> rows;
  for (std::size_t first = 0; first < all.length(); first += size.index()) {
    const Value row = get_slice(all, first, first + size.index(), kNone);
    rows.push_back(
        fill.is(Kind::None) ? row : add(row, multiply(Value::list({fill}), size.index() - row.length())));
  }
  return generator(std::move(rows));
}

Value slice(const Value& value, const Arguments& arguments) {
  const auto [slices, fill] = arguments.bind({{"slices"}, {"fill_with", kNone}});
  if (slices.index() < 1) fail("slice() expects a positive count");
  const std::size_t count = slices.index();
  check_list_size(count);
  const Value all = Value::list(value.iterate().to_vector());
  std::vector<Value> columns;
  for (std::size_t first = 0; columns.size() < count;) {
    const bool longer = columns.size() < all.length() % count;
    const Value column = all.subarray(first, all.length() / count + longer);
    first += column.length();
    columns.push_back(longer || fill.is(Kind::None) ? column : add(column, Value::list({fill})));
  }
  return generator(std::move(columns));
}

Value first(const Value& value) {
  const Items items = value.iterate(1);
  return items.size() > 0 ? items[0] : Value::undefined("No first item, sequence was empty.");
}

Value last(const Value& value) {
  if (value.length() == 0) return Value::undefined("No last item, sequence was empty.");
  return value.is_indexable() ? get_item(value, -1) : value.iterate()[value.length() - 1];
}

Value list(const Value& value) {
  return value.is(Kind::List) ? value : Value::list(value.iterate().to_vector());
}

Value reverse(const Value& value) {
  if (value.is_string()) return get_slice(value, kNone, kNone, -1);
  return get_slice(list(value), kNone, kNone, -1)
      .as(value.is(Kind::Generator) ? Kind::List : Kind::Generator);
}

Value items(const Value& value) {
  if (value.is(Kind::Undefined)) return generator({});
  if (!value.is(Kind::Dict)) fail("Can only get item pairs from a mapping.");
  return value.dict().view(Kind::DictItems).as(Kind::Generator);
}

Value length(const Value& value) { return value.length(); }

Value attr(const Value& value, const Arguments& arguments) {
  const auto [name] = arguments.bind({{"name"}});
  return find_attribute(value, name.text()).value_or(missing_attribute(value, name.text()));
}

Value default_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return value.is(Kind::Undefined) || (if_false.truthy() && !value.truthy()) ? fallback : value;
}

constexpr Builtin kCollectionFilters[] = {
    {"attr", attr},
    {"batch", batch},
    {"count", length},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort},
    {"first", first},
    {"groupby", groupby},
    {"items", items},
    {"join", join_items},
    {"last", last},
    {"length", length},
    {"list", list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<Keep::Failing, Subject::Item>},
    {"rejectattr", select<Keep::Failing, Subject::Attribute>},
    {"reverse", reverse},
    {"select", select<Keep::Passing, Subject::Item>},
    {"selectattr", select<Keep::Passing, Subject::Attribute>},
    {"slice", slice},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

std::span<const Builtin> collection_filters() { return kCollectionFilters; }

}  // namespace moesaic::jinja
