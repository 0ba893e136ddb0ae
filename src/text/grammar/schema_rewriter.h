#pragma once

#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/json.h"

namespace moesaic {

// Rewrites JSON schemas into the part of the language that XGrammar enforces, since it passes over the rest
// in silence. Whatever satisfies the result satisfies the original. Where that cannot be had it throws an
// Error that names the keyword. Annotations are dropped.
class SchemaRewriter {
 public:
  // `document`, rewritten so that it can stand anywhere inside the argument of `finish`.
  Json add(const Json& document);
  // `root`, with the definitions that the added documents refer to.
  Json finish(Json root);

 private:
  Json rewrite(const Json& original, int depth);
  // `schema` without annotations, and with its `allOf`, and a `$ref` that has company, merged in.
  Json flatten(const Json& schema, int depth);
  Json rewrite_alternatives(Json schema, const std::string& keyword, int depth);
  void rewrite_object(Json& schema, int depth);
  void rewrite_array(Json& schema, int depth);

  const Json& resolve(const Json& reference) const;
  // A reference to the rewritten target, which is queued if it is new.
  Json refer_to(const Json& reference);

  const Json* document_ = nullptr;
  std::map<const Json*, std::size_t> indices_;  // of the document's targets, in `definitions_`
  std::vector<const Json*> queued_;
  std::vector<Json> definitions_;
  int subschemas_ = 0;
  std::size_t bytes_ = 0;  // of the subschemas read, which merging may read many times
};

}  // namespace moesaic
