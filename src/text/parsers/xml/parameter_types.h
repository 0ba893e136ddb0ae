#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/json.h"
#include "core/memory/memory_budget.h"

namespace moesaic {

using JsonTypes = unsigned;  // a set of the bits below

namespace json_types {

inline constexpr JsonTypes kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32,
                           kObject = 64;
inline constexpr JsonTypes kNumber = kInteger | kFraction;
inline constexpr JsonTypes kAny = 127;

// `json` is one value, without white space before it.
JsonTypes type_of(std::string_view json);

}  // namespace json_types

// A ParameterKey is the name of an object's member, or the index of an array's item.
using ParameterKey = std::variant<std::string, std::size_t>;

// ParameterTypes tells which types a function's schema allows for each parameter, through references and
// combinations. It never refuses a schema: it ignores a part that it cannot follow, or that exceeds its bound
// on work.
class ParameterTypes {
 public:
  explicit ParameterTypes(std::string_view schema);
  ~ParameterTypes();

  // The strings that a call has given so far may rule out some of the schema's alternatives.
  void begin_call() { strings_.back().clear(); }
  void note_string(const ParameterKey& key, const std::string& value) {
    if (const std::string* const name = std::get_if<std::string>(&key)) strings_.back()[*name] = value;
  }

  // Between these two calls, keys name the members of the container at `key`.
  void enter(ParameterKey key) {
    parents_.push_back(std::move(key));
    strings_.emplace_back();
  }
  void leave() {
    parents_.pop_back();
    strings_.pop_back();
  }

  // Returns nothing if the schema says nothing of the parameter's type.
  std::optional<JsonTypes> stated(const ParameterKey& key);
  // Here such a parameter is a string.
  JsonTypes of(const ParameterKey& key) { return stated(key).value_or(json_types::kString); }
  // Returns whether a value fits the parameter.
  bool allows(const ParameterKey& key, std::string_view json);
  // Returns whether the schema describes this parameter, or else lists no parameters at all.
  bool expects(const ParameterKey& key);

 private:
  class Lookup;
  class Patterns;

  MemoryLease memory_;
  std::unique_ptr<SortedJson> schema_;
  std::unique_ptr<Patterns> patterns_;
  std::vector<ParameterKey> parents_;
  // The arguments have an entry, and so has each parent.
  std::vector<std::map<std::string, std::string>> strings_{1};
};

}  // namespace moesaic
