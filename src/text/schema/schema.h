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

// A Schema is a JSON schema, compiled for JsonMatcher. It holds only alternatives that some value satisfies,
// so that a text that follows one can be finished. It does not depend on a vocabulary, and threads may share
// it.
struct Schema {
  // A Node lists the alternatives for one value.
  struct Node {
    schema::Kinds literals = 0;
    std::vector<const StringSet*> strings;
    std::vector<NumberSet> numbers;
    std::vector<int> arrays;  // `arrays` and `objects` index the schema's tables of the same names.
    std::vector<int> objects;
    int depth = 0;
  };

  // Throws an Error that names the keyword and the property's path if the schema is malformed, is unsupported
  // or allows no value. It reports to the thread's WorkGuard, and recurses as deeply as references nest.
  static Schema compile(std::string_view text, const SchemaOptions& options);

  std::size_t bytes() const;

  SchemaOptions options;
  bool has_unmentioned = false;  // This is true if any object allows a property that it does not mention.
  std::vector<Node> nodes;       // The first node is for the whole value.
  std::vector<schema::ArrayRule> arrays;
  std::vector<schema::ObjectRule> objects;
  // This owns the sets that nodes and rules point to.
  std::vector<std::shared_ptr<const StringSet>> string_sets;
};

}  // namespace moesaic
