#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/json.h"

namespace moesaic::schema {

struct Subschema {
  const Json* schema;
  // This is the nearest enclosing schema (or this one) that has an id, or else the root.
  const Json* resource;

  // `child` lies directly within this schema.
  Subschema inner(const Json& child) const;
};

// References finds what `$ref` points to within one document. Nothing is ever fetched.
class References {
 public:
  explicit References(const Json& root) : root_{&root, &root} {}

  Subschema root() const { return root_; }
  // Throws an Error that quotes the reference if it leads nowhere.
  Subschema resolve(Subschema from, const std::string& reference);

 private:
  void index(Subschema place);
  const Json* find_resource(std::string_view uri) const;
  const Subschema* find_anchor(const Json* resource, const std::string& name) const;

  Subschema root_;
  bool is_indexed_ = false;
  std::map<std::string, const Json*, std::less<>> resources_;  // The key is the id.
  std::multimap<std::string, Subschema> anchors_;
};

}  // namespace moesaic::schema
