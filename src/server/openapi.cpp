#include "server/openapi.h"

#include <map>
#include <nlohmann/json.hpp>

#include "core/json.h"

namespace moesaic {
namespace {

void collect_fields(const Json& description, const Json& schema, KnownFields& fields) {
  if (schema.contains("$ref")) {
    const Json::json_pointer target(schema["$ref"].get<std::string>().substr(1));
    collect_fields(description, description.at(target), fields);
  }
  for (const Json& part : schema.value("allOf", Json::array())) collect_fields(description, part, fields);
  const Json properties = schema.value("properties", Json::object());
  for (const auto& [name, property] : properties.items())
    collect_fields(description, property, fields.emplace_back(KnownField{.name = name}).members);
}

}  // namespace

const KnownFields& request_fields(std::string_view route) {
  static const std::map<std::string, KnownFields> by_route = [] {
    const Json description = parse_json(openapi_text(), "openapi.json");
    const Json::json_pointer body("/post/requestBody/content/application~1json/schema");
    std::map<std::string, KnownFields> found;
    for (const auto& [path, item] : description["paths"].items()) {
      if (item.contains(body)) collect_fields(description, item[body], found[path]);
    }
    return found;
  }();
  return by_route.at(std::string(route));
}

}  // namespace moesaic
