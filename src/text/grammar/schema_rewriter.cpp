#include "text/grammar/schema_rewriter.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "text/grammar/limits.h"
#include "text/tokenizer/utf8.h"

namespace moesaic {
namespace {

// Lists of words, with a space on both sides of each.
constexpr std::string_view kGeneralKeywords = " $ref allOf anyOf const enum oneOf type ";
constexpr std::string_view kRefusedKeywords =
    " $dynamicRef $recursiveRef contains dependencies dependentRequired dependentSchemas if not uniqueItems ";
constexpr std::pair<std::string_view, std::string_view> kKeywordsOfType[] = {
    {"object",
     " additionalProperties maxProperties minProperties patternProperties properties propertyNames required "
     "unevaluatedProperties "},
    {"array", " items maxItems minItems prefixItems unevaluatedItems "},
    {"string", " format maxLength minLength pattern "},
    {"number", " exclusiveMaximum exclusiveMinimum maximum minimum multipleOf "},
};
constexpr std::string_view kEnforcedFormats =
    " date date-time duration email hostname ipv4 ipv6 time uri uri-reference uri-template uuid ";
constexpr std::string_view kUuidVersions = " uuid1 uuid3 uuid4 uuid5 uuid6 uuid7 uuid8 ";  // pydantic's names
// OpenAPI's and pydantic's names for how a value is stored or shown.
constexpr std::string_view kAnnotatingFormats = " binary double float int32 int64 password path ";

// A subschema is read once for each schema around it, so this is far above the limit on a schema's size.
constexpr std::size_t kMaxBytesRead = 16 * grammar_limits::kJsonBytes;

bool lists(std::string_view words, const std::string& word) {
  return word.find(' ') == std::string::npos && words.find(' ' + word + ' ') != std::string_view::npos;
}

// The type that `keyword` constrains, if it constrains just one.
std::string_view type_of_keyword(const std::string& keyword) {
  for (const auto& [type, keywords] : kKeywordsOfType) {
    if (lists(keywords, keyword)) return type;
  }
  return {};
}

bool constrains(const std::string& keyword, const Json& value) {
  if (keyword == "uniqueItems" && value == false) return false;
  if (keyword == "format" && value.is_string() && lists(kAnnotatingFormats, value.get<std::string>()))
    return false;
  if (lists(kRefusedKeywords, keyword)) fail("the keyword '{}' is not supported", keyword);
  return lists(kGeneralKeywords, keyword) || !type_of_keyword(keyword).empty();
}

void check_property_count(const std::string& keyword, const Json& value) {
  if (lists(" patternProperties properties required ", keyword) && value.size() > grammar_limits::kProperties)
    fail("'{}' has more than {} entries", keyword, grammar_limits::kProperties);
}

constexpr std::array kTypes{"object", "array", "string", "number", "integer", "boolean", "null"};

void check_shape(const std::string& keyword, const Json& value) {
  check_property_count(keyword, value);
  const auto holds_names = [&] {
    return std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
  };
  if (lists(" allOf anyOf enum oneOf ", keyword) && (!value.is_array() || value.empty()))
    fail("'{}' must be an array, and not empty", keyword);
  if (lists(" patternProperties properties ", keyword) && !value.is_object())
    fail("'{}' must be an object", keyword);
  if (lists(" $ref format pattern ", keyword) && !value.is_string()) fail("'{}' must be a string", keyword);
  if (keyword == "prefixItems" && !value.is_array()) fail("'prefixItems' must be an array");
  if (keyword == "required" && !(value.is_array() && holds_names()))
    fail("'required' must be an array of strings");
  if (keyword == "type" && (value.empty() || value.size() > kTypes.size() || !holds_names()))
    fail("'type' must be a string or an array of up to {}", kTypes.size());
  if (keyword == "allOf" && value.size() > grammar_limits::kAllOfParts)
    fail("'allOf' has over {} parts", grammar_limits::kAllOfParts);
}

Json take(Json& schema, const std::string& keyword) {
  Json value = std::move(schema[keyword]);
  schema.erase(keyword);
  return value;
}

Json both(Json first, Json second) { return {{"allOf", Json::array({std::move(first), std::move(second)})}}; }

// `types` is one name or a list.
bool allows_type(const Json& types, std::string_view type) {
  return std::any_of(types.begin(), types.end(), [&](const Json& name) {
    const auto& text = name.get_ref<const std::string&>();
    return text == type || (text == "number" && type == "integer");
  });
}

Json common_types(const Json& first, const Json& second) {
  Json common = Json::array();
  for (const char* type : kTypes) {
    if (allows_type(first, type) && allows_type(second, type) && !allows_type(common, type))
      common.push_back(type);
  }
  if (common.empty()) fail("no value has both 'type' {:.100} and {:.100}", first.dump(), second.dump());
  return common.size() == 1 ? common[0] : common;
}

// What a schema says of other properties or items would, once merged, no longer cover the other schema's.
void check_mergeable(const Json& schema, const Json& other) {
  if (other.contains("prefixItems") && schema.contains("items"))
    fail("'items' cannot be merged with 'prefixItems'");
  const Json rest = schema.value("additionalProperties", schema.value("unevaluatedProperties", Json(true)));
  if (rest == true) return;
  const auto is_own = [&](const auto& property) {
    return schema.contains("properties") && schema["properties"].contains(property.key());
  };
  const Json properties = other.value("properties", Json::object());
  if (other.contains("patternProperties") ||
      !std::all_of(properties.items().begin(), properties.items().end(), is_own))
    fail("'additionalProperties' cannot be merged with another schema's properties");
}

// Makes `schema` demand what `other` does too.
void merge(Json& schema, const Json& other) {
  check_mergeable(schema, other);
  check_mergeable(other, schema);
  for (const auto& [keyword, value] : other.items()) {
    if (!schema.contains(keyword)) schema[keyword] = value;
    Json& own = schema[keyword];
    if (own == value) continue;
    if (keyword == "type") {
      own = common_types(own, value);
    } else if (keyword == "required") {
      own.insert(own.end(), value.begin(), value.end());
    } else if (keyword == "properties") {
      for (const auto& [name, property] : value.items())
        own[name] = own.contains(name) ? both(own[name], property) : property;
    } else if (keyword == "items") {
      own = both(std::move(own), value);
    } else if (value.is_number() && (keyword.starts_with("min") || keyword == "exclusiveMinimum")) {
      own = std::max(own, value);
    } else if (value.is_number() && (keyword.starts_with("max") || keyword == "exclusiveMaximum")) {
      own = std::min(own, value);
    } else {
      fail("two values of '{}' cannot be merged", keyword);
    }
    check_property_count(keyword, own);
  }
}

Json rewrite_enum(Json schema) {
  Json values = schema.contains("const") ? Json::array({take(schema, "const")}) : take(schema, "enum");
  const Json types = schema.contains("type") ? take(schema, "type") : Json();
  const Json listed = schema.contains("enum") ? take(schema, "enum") : Json();
  if (!schema.empty()) fail("'{}' is not supported beside 'enum' or 'const'", schema.begin().key());

  std::erase_if(values.get_ref<Json::array_t&>(), [&](const Json& value) {
    const bool is_whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
    return (!types.is_null() && !allows_type(types, is_whole ? "integer" : value.type_name())) ||
           (!listed.is_null() && std::find(listed.begin(), listed.end(), value) == listed.end());
  });
  if (values.empty()) fail("no value of 'enum' or 'const' fits the rest of its schema");
  return {{"enum", std::move(values)}};
}

// XGrammar keeps quotes and control characters out of a string only if its pattern is printable ASCII.
std::string printable(std::string_view pattern) {
  std::string result;
  bool escaped = false;
  while (!pattern.empty()) {
    const auto [code, size] = utf8::first(pattern);
    pattern.remove_prefix(size);
    if (code >= ' ' && code <= '~') {
      result += static_cast<char>(code);
    } else {
      result += fmt::format("{}u{{{:x}}}", escaped ? "" : "\\", static_cast<unsigned>(code));
    }
    escaped = !escaped && code == '\\';
  }
  return result;
}

void rewrite_string(Json& schema) {
  if (schema.contains("pattern")) schema["pattern"] = printable(schema["pattern"].get<std::string>());
  if (!schema.contains("format")) return;
  const auto format = schema["format"].get<std::string>();
  if (schema.contains("pattern")) fail("'pattern' is not supported beside 'format'");
  if (lists(kUuidVersions, format)) {
    schema.erase("format");
    schema["pattern"] = std::string("[0-9a-f]{8}-[0-9a-f]{4}-") + format.back() +
                        "[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";
  } else if (!lists(kEnforcedFormats, format)) {
    fail("the 'format' '{:.100}' is not supported", format);
  }
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%' && i + 2 < text.size();
    result +=
        is_escape ? static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16)) : text[i];
    if (is_escape) i += 2;
  }
  return result;
}

}  // namespace

Json SchemaRewriter::add(const Json& document) {
  document_ = &document;
  indices_.clear();
  Json root = rewrite(document, 0);
  while (!queued_.empty()) {
    const Json* target = queued_.back();
    queued_.pop_back();
    Json definition = rewrite(*target, 0);
    definitions_[indices_[target]] = std::move(definition);
  }
  return root;
}

Json SchemaRewriter::finish(Json root) {
  // As an array, which `$ref` indexes, so that thousands of them take no search.
  if (!definitions_.empty()) root["$defs"]["all"]["anyOf"] = std::move(definitions_);
  return root;
}

const Json& SchemaRewriter::resolve(const Json& reference) const {
  const auto& uri = reference.get_ref<const std::string&>();
  if (!uri.starts_with('#')) fail("'$ref' {:.200} must point into the schema itself", uri);
  try {
    return document_->at(Json::json_pointer(percent_decoded(uri.substr(1))));
  } catch (const std::exception&) {
    fail("'$ref' {:.200} points to nothing", uri);
  }
}

Json SchemaRewriter::refer_to(const Json& reference) {
  const auto [entry, is_new] = indices_.try_emplace(&resolve(reference), definitions_.size());
  if (is_new) {
    queued_.push_back(entry->first);
    definitions_.emplace_back();
  }
  return {{"$ref", fmt::format("#/$defs/all/anyOf/{}", entry->second)}};
}

Json SchemaRewriter::flatten(const Json& schema, int depth) {
  if (depth > grammar_limits::kSchemaDepth)
    fail("schemas are nested more than {} deep", grammar_limits::kSchemaDepth);
  bytes_ += schema.dump().size();
  if (++subschemas_ > grammar_limits::kSubschemas || bytes_ > kMaxBytesRead)
    fail("it expands to more than {} subschemas, or {} bytes", grammar_limits::kSubschemas, kMaxBytesRead);
  if (schema == true) return Json::object();
  if (!schema.is_object()) fail("a schema must be an object or true, not {:.100}", schema.dump());

  Json flat = Json::object();
  for (const auto& [keyword, value] : schema.items()) {
    if (!constrains(keyword, value)) continue;
    check_shape(keyword, value);
    // A discriminator promises that the alternatives exclude each other.
    const bool is_union = keyword == "oneOf" && schema.contains("discriminator") && !schema.contains("anyOf");
    flat[is_union ? "anyOf" : keyword] = value;
  }

  std::vector<Json> parts;
  if (flat.contains("allOf")) {
    for (const Json& part : take(flat, "allOf")) parts.push_back(flatten(part, depth + 1));
  }
  parts.push_back(std::move(flat));
  std::erase(parts, Json::object());
  if (parts.size() == 1 && (parts[0].size() == 1 || !parts[0].contains("$ref"))) return parts[0];

  Json merged = Json::object();
  for (Json& part : parts) {
    for (int hops = 1; part.contains("$ref"); ++hops)
      merge(part, flatten(resolve(take(part, "$ref")), depth + hops));
    merge(merged, part);
  }
  return merged;
}

Json SchemaRewriter::rewrite(const Json& original, int depth) {
  Json schema = flatten(original, depth);
  if (schema.contains("$ref")) return refer_to(schema["$ref"]);
  for (const char* keyword : {"anyOf", "oneOf"}) {
    if (schema.contains(keyword)) return rewrite_alternatives(std::move(schema), keyword, depth);
  }
  if (schema.contains("enum") || schema.contains("const")) return rewrite_enum(std::move(schema));
  if (schema.empty()) return schema;

  if (!schema.contains("type")) {
    const std::string_view implied = type_of_keyword(schema.begin().key());
    schema["type"] = implied;
  }
  const Json types = schema["type"];
  if (allows_type(types, "object")) rewrite_object(schema, depth);
  if (allows_type(types, "array")) rewrite_array(schema, depth);
  if (allows_type(types, "string")) rewrite_string(schema);
  return schema;
}

Json SchemaRewriter::rewrite_alternatives(Json schema, const std::string& keyword, int depth) {
  Json options = take(schema, keyword);
  for (Json& option : options) option = rewrite(schema.empty() ? option : both(schema, option), depth + 1);
  return {{keyword, std::move(options)}};
}

void SchemaRewriter::rewrite_object(Json& schema, int depth) {
  // XGrammar would let a key take whichever of these suits it, where it must satisfy all that apply.
  const Json patterns = schema.value("patternProperties", Json::object());
  const bool names_keys =
      !schema.value("properties", Json()).empty() || !schema.value("required", Json()).empty();
  if (patterns.size() + schema.count("propertyNames") + names_keys > 1)
    fail("'patternProperties' and 'propertyNames' are supported only alone, and with one pattern");

  const char* rest = schema.contains("additionalProperties") || !schema.contains("unevaluatedProperties")
                         ? "additionalProperties"
                         : "unevaluatedProperties";
  if (schema.value(rest, Json()) == false) schema.erase("propertyNames");  // which would let any such name in
  // Unlisted properties are offered only if the schema asks for them, or lists none.
  if (!schema.contains("properties") && !schema.contains(rest)) schema[rest] = true;
  // A grammar cannot keep an unlisted name from being repeated, so only one of them is sure to count.
  const bool has_unlisted =
      !patterns.empty() || schema.contains("propertyNames") || schema.value(rest, Json(false)) != false;
  if (has_unlisted && schema.value("minProperties", Json(0)) > schema.value("required", Json()).size() + 1)
    fail("'minProperties' is not supported where it counts on several unlisted properties");

  for (const Json& required : schema.value("required", Json::array())) {
    const auto name = required.get<std::string>();
    if (schema["properties"].contains(name)) continue;
    const Json property = schema.value(rest, Json(true));
    if (property == false) fail("the 'required' property '{:.100}' is not allowed by '{}'", name, rest);
    schema["properties"][name] = property;
    flatten(property, depth + 1);  // counts the copy
  }

  if (schema.contains("properties")) {
    for (Json& property : schema["properties"]) property = rewrite(property, depth + 1);
  }
  schema.erase("patternProperties");
  for (const auto& [pattern, property] : patterns.items())
    schema["patternProperties"][printable(pattern)] = rewrite(property, depth + 1);
  if (schema.contains("propertyNames"))
    schema["propertyNames"] = rewrite(both({{"type", "string"}}, schema["propertyNames"]), depth + 1);
  if (schema.contains(rest) && !schema[rest].is_boolean()) schema[rest] = rewrite(schema[rest], depth + 1);
}

void SchemaRewriter::rewrite_array(Json& schema, int depth) {
  if (schema.contains("prefixItems")) {
    for (Json& item : schema["prefixItems"]) item = rewrite(item, depth + 1);
  } else if (!schema.contains("items") && !schema.contains("unevaluatedItems")) {
    schema["items"] = true;
  }
  for (const char* keyword : {"items", "unevaluatedItems"}) {
    if (schema.contains(keyword) && !schema[keyword].is_boolean())
      schema[keyword] = rewrite(schema[keyword], depth + 1);
  }
}

}  // namespace moesaic
