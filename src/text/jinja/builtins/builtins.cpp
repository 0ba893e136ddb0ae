#include "text/jinja/builtins/builtins.h"

#include <initializer_list>
#include <unordered_map>

#include "core/error.h"

namespace moesaic::jinja {
namespace {

class Index {
 public:
  Index(std::initializer_list<std::span<const Builtin>> tables) {
    for (const auto table : tables) {
      for (const Builtin& builtin : table) by_name_.emplace(builtin.name(), &builtin);
    }
  }

  const Builtin* find(std::string_view name) const {
    spend_on_text(name.size());
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

 private:
  std::unordered_map<std::string_view, const Builtin*> by_name_;
};

}  // namespace

Value Builtin::operator()(const Value& subject, const Arguments& arguments) const {
  const DepthGuard guard;  // `map` can be made to apply itself.
  if (with_arguments_) return with_arguments_(subject, arguments);
  arguments.expect_none();
  return plain_(subject);
}

const Builtin* find_filter(std::string_view name) {
  static const Index filters{text_filters(), number_filters(), collection_filters()};
  return filters.find(name);
}

const Builtin* find_test(std::string_view name) {
  static const Index tests{value_tests()};
  return tests.find(name);
}

const Builtin* find_method(const Value& subject, std::string_view name) {
  static const Index of_strings{string_methods()}, of_dicts{dict_methods()}, of_lists{list_methods()};
  if (subject.is_string()) return of_strings.find(name);
  if (subject.is(Kind::Dict)) return of_dicts.find(name);
  return subject.is_indexable() ? of_lists.find(name) : nullptr;
}

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin* filter = find_filter(name);
  if (!filter) fail("no filter named '{}'", name);
  return (*filter)(subject, arguments);
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin* test = find_test(name);
  if (!test) fail("no test named '{}'", name);
  return (*test)(subject, arguments).truthy();
}

}  // namespace moesaic::jinja
