#pragma once

#include <span>
#include <string_view>

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Builtin is a filter, a test or a method: a named function of one subject and, for some, further
// arguments.
class Builtin {
 public:
  using Plain = Value (*)(const Value& subject);
  using WithArguments = Value (*)(const Value& subject, const Arguments& arguments);

  constexpr Builtin(std::string_view name, Plain function) : name_(name), plain_(function) {}
  constexpr Builtin(std::string_view name, WithArguments function) : name_(name), with_arguments_(function) {}

  std::string_view name() const { return name_; }
  Value operator()(const Value& subject, const Arguments& arguments) const;

 private:
  std::string_view name_;
  Plain plain_ = nullptr;
  WithArguments with_arguments_ = nullptr;
};

// These return null for an unknown name.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& subject, std::string_view name);

// These throw for an unknown name.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

// Each table is in the source file of its name.
std::span<const Builtin> text_filters();
std::span<const Builtin> number_filters();
std::span<const Builtin> collection_filters();
std::span<const Builtin> value_tests();
std::span<const Builtin> string_methods();
// These two tables are in collection_methods.cpp.
std::span<const Builtin> dict_methods();
std::span<const Builtin> list_methods();

}  // namespace moesaic::jinja
