#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "text/regular/number_set.h"
#include "text/regular/string_set.h"
#include "text/schema/kinds.h"
#include "text/schema/matching/containers.h"
#include "text/schema/schema_options.h"

namespace moesaic {

// A JSON schema, compiled for JsonMatcher. It holds only alternatives that some value satisfies, so that a
// text that follows one can be finished. It does not depend on a vocabulary, and threads may share it.
struct Schema {
  // These are the alternatives for one value.
  struct Node {
    schema::Kinds literals = 0;
    std::vector<const StringSet*> strings;
    std::vector<NumberSet> numbers;
    std::vector<int> arrays;  // These two index the schema's tables of the same names.
    std::vector<int> objects;
    int depth = 0;
  };

  // Throws an Error that names the keyword and the property's path if the schema is malformed, is unsupported
  // or allows no value. It reports to the thread's WorkGuard, and recurses as deeply as references nest.
  static Schema compile(std::string_view text, const SchemaOptions& options);

  std::size_t bytes() const;

  SchemaOptions options;
  bool has_unmentioned = false;  // This is set if an object has a member that is not mentioned.
  std::vector<Node> nodes;       // The first is the whole value's.
  std::vector<schema::ArrayRule> arrays;
  std::vector<schema::ObjectRule> objects;
  std::vector<std::shared_ptr<const StringSet>> string_sets;  // These own what the others point to.
};

}  // namespace moesaic
