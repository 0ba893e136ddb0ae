#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "flags/parser/flag.h"

namespace moesaic {

// A FlagUse is one occurrence of a flag, on the command line or in a file.
struct FlagUse {
  const Flag* flag = nullptr;
  std::string label;       // how messages name it
  bool negated = false;    // The toggle was given in its --no- form.
  std::string dotted_key;  // "a.b" for --flag.a.b
  std::vector<std::string> values;
};

// This error lists every fault of a command line. The flags that are not at fault have been applied.
class BadFlags : public Error {
 public:
  BadFlags(std::vector<std::string> all, bool groups_settled);

  std::vector<std::string> faults;
  bool settled;  // If false, a group's `finish` failed, and may have left its settings at odds.
};

// Holds the flags of one command.
class FlagTable {
 public:
  explicit FlagTable(std::vector<FlagGroup> groups);
  FlagTable(const FlagTable&) = delete;
  FlagTable& operator=(const FlagTable&) = delete;

  const std::vector<const Flag*>& positionals() const { return positionals_; }
  bool has_exactly(const std::string& name) const { return spellings_.contains(name); }

  // Returns a use, still without values, of the flag that `name` spells: in full or as an unambiguous prefix,
  // with `_` for `-`, and perhaps with a dotted key. Throws an Error that names it if there is none.
  FlagUse find(std::string_view name) const;

  // Applies the uses in the order of the table; those in `given` override those in `from_file`. Throws
  // BadFlags if a flag is at fault, or if reading the uses has already found `faults`.
  void apply(const std::vector<FlagUse>& given, const std::vector<FlagUse>& from_file,
             std::vector<std::string> faults = {}) const;

 private:
  struct Spelling {
    const Flag* flag;
    bool negated;

    bool operator==(const Spelling&) const = default;
  };
  Spelling match(const std::string& name, std::string_view typed) const;

  std::vector<FlagGroup> groups_;
  std::vector<const Flag*> positionals_;
  std::map<std::string, Spelling> spellings_;
};

}  // namespace moesaic
