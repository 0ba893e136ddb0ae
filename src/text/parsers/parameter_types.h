#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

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

// ParameterTypes tells which types a function's schema allows for each parameter, through references and
// combinations. It never refuses a schema: it ignores a part that it cannot follow, or that exceeds its bound
// on work.
class ParameterTypes {
 public:
  explicit ParameterTypes(std::string_view schema);
  ~ParameterTypes();

  // The strings that a call has given so far may rule out some of the schema's alternatives.
  void begin_call() { strings_.clear(); }
  void note_string(const std::string& key, const std::string& value) { strings_[key] = value; }

  // A parameter of which the schema says nothing is a string.
  JsonTypes of(const std::string& key);
  // Returns whether a value that is not a string fits the parameter.
  bool allows(const std::string& key, std::string_view json);
  // Returns whether the schema describes this parameter, or else lists no parameters at all.
  bool expects(const std::string& key);

 private:
  class Lookup;
  class Patterns;

  MemoryLease memory_;
  std::unique_ptr<SortedJson> schema_;
  std::unique_ptr<Patterns> patterns_;
  std::map<std::string, std::string> strings_;
};

}  // namespace moesaic
