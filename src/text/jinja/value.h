#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/workspace.h"

namespace moesaic::jinja {

// Python's integers have no bound. This type holds every integer that JSON input can, and overflow is an
// Error.
using Integer = __int128;

// The order matters: Value's `is_` functions test ranges of it.
enum class Kind : std::uint8_t {
  Undefined,
  None,
  Bool,
  Int,
  Float,
  String,
  // Markup is a string marked safe, which escapes HTML in the plain strings that it is combined with.
  Markup,
  List,
  Tuple,
  Group,  // the (grouper, list) tuple of `groupby`
  Range,
  DictKeys,
  DictValues,
  DictItems,
  Generator,  // A generator is always true, has no length, and is used up by iteration.
  Dict,
  Object,
};

struct Arguments;
class Dict;
class Items;

// A Value is a Python value. Strings, arrays and dicts are immutable, and copies and slices share their
// storage.
class Value {
 public:
  Value() = default;  // None
  template <std::integral T>
  Value(T number) : kind_(std::same_as<T, bool> ? Kind::Bool : Kind::Int), integer_(number) {}
  Value(Integer number) : kind_(Kind::Int), integer_(number) {}
  Value(double number) : kind_(Kind::Float), float_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Dict dict);
  Value(Object* object) : kind_(Kind::Object), object_(object) {}

  // `reason` is the message of the Error that most uses of the value throw.
  static Value undefined(std::string reason);
  // Makes a string of the template's source. It is the only value with storage that needs no workspace.
  static Value literal(std::string text);
  static Value array(Kind kind, std::vector<Value> items);
  static Value list(std::vector<Value> items) { return array(Kind::List, std::move(items)); }
  static Value tuple(std::vector<Value> items) { return array(Kind::Tuple, std::move(items)); }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is_between(Kind::Bool, Kind::Int); }
  bool is_number() const { return is_between(Kind::Bool, Kind::Float); }
  bool is_string() const { return is_between(Kind::String, Kind::Markup); }
  bool is_tuple() const { return is_between(Kind::Tuple, Kind::Group); }
  bool is_list_or_tuple() const { return is_between(Kind::List, Kind::Group); }
  bool is_indexable() const { return is_between(Kind::String, Kind::Range); }
  bool is_array() const { return is_between(Kind::List, Kind::Generator); }
  bool is_iterable() const { return is(Kind::Undefined) || is_between(Kind::String, Kind::Dict); }
  std::string_view type_name() const;

  // These getters throw for a value of another kind.
  Integer integer() const;
  // Returns an integer, clamped far beyond any size so that sums of a few cannot overflow.
  std::int64_t index() const;
  double number() const;
  std::string_view text() const;
  std::span<const Value> items() const;
  const Dict& dict() const;
  // Returns null for a value of another kind.
  Object* object() const { return is(Kind::Object) ? object_ : nullptr; }

  void require_defined() const;
  bool truthy() const;
  // A string's length is in code points.
  std::size_t length() const;
  // A generator yields no more than `limit` items; other kinds may yield more.
  Items iterate(std::size_t limit = SIZE_MAX) const;
  // Iterates, and throws unless there are `count` items.
  Items unpack(std::size_t count) const;
  bool shares_storage_with(const Value& other) const { return storage_ == other.storage_; }

  // Returns the same content as another kind of string, or another kind of array.
  Value as(Kind kind) const;
  // `part` is a view into `text()`.
  Value substring(std::string_view part) const;
  Value subarray(std::size_t first, std::size_t count) const;
  // Joins two strings or two arrays. It takes amortized time in the size of `tail` alone, so that a template
  // which gathers its result with `ns.x = ns.x + y` runs in linear time.
  Value extended(const Value& tail) const;

 private:
  struct Storage;
  struct TextStorage;
  struct ArrayStorage;
  struct DictStorage;

  // A Window is the part of the storage that this value sees, in bytes or items.
  struct Window {
    std::uint32_t offset;
    std::uint32_t size;
    std::uint32_t code_points;
  };

  bool is_between(Kind first, Kind last) const { return first <= kind_ && kind_ <= last; }
  [[noreturn]] void fail_expecting(std::string_view wanted) const;
  int nesting() const;
  Value extended_text(const Value& tail) const;
  Value extended_array(const Value& tail) const;

  Kind kind_ = Kind::None;
  union {
    Integer integer_ = 0;
    double float_;
    Object* object_;
    Window window_;
  };
  std::shared_ptr<Storage> storage_;
};

// Items holds what iterating over a value yields, and keeps the items alive.
class Items {
 public:
  Items() = default;
  explicit Items(Value array) : array_(std::move(array)), items_(array_.items()) {}

  const Value* begin() const { return items_.data(); }
  const Value* end() const { return items_.data() + items_.size(); }
  std::size_t size() const { return items_.size(); }
  const Value& operator[](std::size_t i) const { return items_[i]; }
  std::vector<Value> to_vector() const { return {begin(), end()}; }

 private:
  Value array_;
  std::span<const Value> items_;
};

// An Object is a value with identity or behaviour: a namespace, a macro, `loop` or a function.
// Workspace::make() makes it.
class Object {
 public:
  Object() { memory_.add(kTypicalBytes); }
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::string repr() const;
  virtual std::optional<Value> attribute(std::string_view /*name*/) { return std::nullopt; }
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 protected:
  Reservation memory_;

 private:
  static constexpr std::size_t kTypicalBytes = 256;
};

// A TextBuilder builds a string within the workspace's limits.
class TextBuilder {
 public:
  TextBuilder& operator<<(std::string_view text);
  void repeat(std::string_view text, std::int64_t count);
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  Reservation memory_;
};

}  // namespace moesaic::jinja
