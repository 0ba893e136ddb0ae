#include "text/schema/references.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"

namespace moesaic::schema {
namespace {

std::string_view text_member(const Json& schema, const char* key) {
  const auto found = schema.find(key);
  return found != schema.end() && found->is_string() ? found->get_ref<const std::string&>()
                                                     : std::string_view();
}

// Draft 4 calls the keyword `id`.
std::string_view id_of(const Json& schema) {
  return text_member(schema, schema.contains("$id") ? "$id" : "id");
}

// Returns the parts before and after the "#".
std::pair<std::string_view, std::string_view> split_uri(std::string_view uri) {
  const std::size_t hash = uri.find('#');
  return {uri.substr(0, hash), hash == uri.npos ? "" : uri.substr(hash + 1)};
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = text[0];
    const bool is_escape = byte == '%' && text.size() >= 3 &&
                           std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::optional<Subschema> follow_pointer(const Json& resource, std::string_view pointer) {
  Subschema place{&resource, &resource};
  try {
    while (!pointer.empty()) {
      spend_work();
      const std::string step(pointer.substr(0, pointer.find('/', 1)));
      place = place.inner(place.schema->at(Json::json_pointer(step)));
      pointer.remove_prefix(step.size());
    }
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  return place;
}

}  // namespace

Subschema Subschema::inner(const Json& child) const {
  return {&child, split_uri(id_of(child)).first.empty() ? resource : &child};
}

void References::index(Subschema place) {
  spend_work();
  const auto [uri, fragment] = split_uri(id_of(*place.schema));
  if (!uri.empty()) resources_.try_emplace(std::string(uri), place.schema);
  for (const std::string_view name : {fragment, text_member(*place.schema, "$anchor")}) {
    if (!name.empty()) anchors_.emplace(name, place);
  }
  for (const Json& child : *place.schema) {
    if (child.is_structured()) index(place.inner(child));
  }
}

// A reference and an id may each be relative. They match if one is a suffix of the other, and no second id
// matches.
const Json* References::find_resource(std::string_view uri) const {
  if (const auto exact = resources_.find(uri); exact != resources_.end()) return exact->second;
  const auto ends = [](std::string_view whole, std::string_view relative) {
    if (relative.starts_with("./")) relative.remove_prefix(2);
    if (!whole.ends_with(relative)) return false;
    whole.remove_suffix(relative.size());
    return whole.empty() || whole.ends_with('/') || relative.starts_with('/');
  };
  const Json* found = nullptr;
  for (const auto& [id, resource] : resources_) {
    spend_work();
    if ((ends(id, uri) || ends(uri, id)) && std::exchange(found, resource) != nullptr) return nullptr;
  }
  return found;
}

const Subschema* References::find_anchor(const Json* resource, const std::string& name) const {
  for (auto [anchor, end] = anchors_.equal_range(name); anchor != end; ++anchor) {
    spend_work();
    if (anchor->second.resource == resource) return &anchor->second;
  }
  return nullptr;
}

Subschema References::resolve(Subschema from, const std::string& reference) {
  if (!std::exchange(is_indexed_, true)) index(root_);
  const auto [uri, encoded] = split_uri(reference);
  const std::string fragment = percent_decoded(encoded);
  const Json* const named = uri.empty() ? from.resource : find_resource(uri);
  if (named == nullptr) fail("the '$ref' {:.200} points outside the schema", reference);

  // Generators give every subschema an id, and still mean the root by "#".
  for (const Json* resource : {named, uri.empty() ? root_.schema : named}) {
    if (fragment.empty() || fragment.starts_with('/')) {
      if (const std::optional<Subschema> target = follow_pointer(*resource, fragment)) return *target;
    }
    if (const Subschema* target = find_anchor(resource, fragment)) return *target;
  }
  fail("the '$ref' {:.200} points to nothing", reference);
}

}  // namespace moesaic::schema
