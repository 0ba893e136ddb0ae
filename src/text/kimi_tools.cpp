#include "text/kimi_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/memory/memory_budget.h"

namespace moesaic {
namespace {

using Lines = std::vector<std::string>;

constexpr const char* kLevel = "  ";

// The result is null if there is no such key.
const SortedJson& keyword(const SortedJson& schema, const char* key) {
  static const SortedJson absent;
  const auto found = schema.find(key);
  return found == schema.end() ? absent : *found;
}

// Returns what Python's json.dumps() would.
std::string spaced_json(const SortedJson& value) {
  if (!value.is_structured()) return value.dump();
  Lines members;
  for (const auto& [key, member] : value.items())
    members.push_back((value.is_object() ? SortedJson(key).dump() + ": " : "") + spaced_json(member));
  return fmt::format(fmt::runtime(value.is_object() ? "{{{}}}" : "[{}]"), fmt::join(members, ", "));
}

// Returns what Python's str() would for a scalar.
std::string python_text(const SortedJson& value) {
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_null()) return "None";
  return value.is_string() ? value.get<std::string>() : spaced_json(value);
}

enum class TypeKind { Any, Reference, AnyOf, Enum, TypeList, Named };

TypeKind kind_of(const SortedJson& schema) {
  if (schema.is_boolean() || schema == SortedJson::object()) return TypeKind::Any;
  if (schema.contains("$ref")) return TypeKind::Reference;
  if (schema.contains("anyOf")) return TypeKind::AnyOf;
  if (schema.contains("enum")) return TypeKind::Enum;
  return schema.at("type").is_array() ? TypeKind::TypeList : TypeKind::Named;
}

// Each line of the result ends in a line break.
std::string description_comment(const SortedJson& owner, const std::string& indent) {
  const SortedJson& description = keyword(owner, "description");
  if (description.is_null() || description == "") return {};
  const std::string_view text = description.get_ref<const std::string&>();
  // Every line grows by the indent, so a deep schema could multiply its size.
  const MemoryLease memory((indent.size() + 3) * std::ranges::count(text, '\n'));
  std::string comment;
  for (std::size_t start = 0, end = 0; end != text.npos; start = end + 1) {
    end = text.find('\n', start);
    if (const std::string_view line = text.substr(start, end - start); !line.empty())
      comment.append(indent).append("// ").append(line);
    comment += '\n';
  }
  return comment;
}

std::string comments_of(const SortedJson& schema, const std::string& indent) {
  constexpr std::pair<const char*, const char*> kBounds[] = {
      {"string", "maxLength"}, {"string", "minLength"}, {"string", "pattern"},
      {"number", "maximum"},   {"number", "minimum"},   {"integer", "maximum"},
      {"integer", "minimum"},  {"array", "maxItems"},   {"array", "minItems"}};
  Lines bounds;
  for (const auto& [type, key] : kBounds) {
    if (kind_of(schema) == TypeKind::Named && schema["type"] == type && schema.contains(key))
      bounds.push_back(fmt::format("{}: {}", key, python_text(schema[key])));
  }
  const std::string comment = description_comment(schema, indent);
  return bounds.empty() ? comment : fmt::format("{}{}// {}\n", comment, indent, fmt::join(bounds, ", "));
}

std::string enum_type(const SortedJson& schema) {
  SortedJson type = keyword(schema, "type");
  if (type.is_array()) {
    if (type.size() == 2 && std::ranges::count(type, "null") > 0) type.erase(type[0] == "null" ? 0 : 1);
    if (type.size() != 1) fail("an enum has several types");
    type = SortedJson(type[0]);
  }
  Lines options;
  for (const SortedJson& value : schema["enum"]) {
    // Python counts a boolean as an integer.
    const bool fits = type == "string"    ? value.is_string()
                      : type == "number"  ? value.is_number() || value.is_boolean()
                      : type == "integer" ? value.is_number_integer() || value.is_boolean()
                                          : type != "boolean" || value.is_boolean();
    if (!fits && !value.is_null()) fail("an enum has a value of another type");
    options.push_back(value.is_string() ? '"' + python_text(value) + '"' : python_text(value));
  }
  return fmt::format("{}", fmt::join(options, " | "));
}

std::string listed_types(const SortedJson& names) {
  static const SortedJson kSpellings = {{"string", "string"},   {"number", "number"}, {"integer", "number"},
                                        {"boolean", "boolean"}, {"null", "null"},     {"object", "{}"},
                                        {"array", "Array<any>"}};
  Lines options;
  for (const SortedJson& name : names) options.push_back(kSpellings.at(name.get<std::string>()));
  return fmt::format("{}", fmt::join(options, " | "));
}

std::string in_braces(const Lines& fields, const std::string& indent) {
  return fields.empty() ? "{}" : fmt::format("{{\n{}\n{}}}", fmt::join(fields, ",\n"), indent);
}

// A FunctionWriter declares one function. It throws for a schema that Kimi's own code refuses.
class FunctionWriter {
 public:
  std::string declare(const SortedJson& function) {
    const SortedJson& parameters = keyword(function, "parameters");
    std::string type = object_type(parameters, "");
    std::string interfaces;
    if (refers_to_root_) {
      Lines fields;
      for (Field& field : fields_of(parameters, kLevel)) fields.push_back(std::move(field.text));
      interfaces = fmt::format("interface parameters {}\n", in_braces(fields, ""));
      type = "parameters";
    }
    // Writing a definition may add more, which stay undeclared.
    for (const auto& [name, schema] : std::vector(definitions_)) {
      interfaces +=
          fmt::format("{}interface {} {}\n", description_comment(*schema, ""), name, type_of(*schema, ""));
    }
    return fmt::format("{}{}type {} = (_: {}) => any;\n", interfaces, description_comment(function, ""),
                       function.at("name").get<std::string>(), type);
  }

 private:
  struct Field {
    std::string text;
    bool is_required;
  };

  std::string type_of(const SortedJson& schema, const std::string& indent) {
    switch (kind_of(schema)) {
      case TypeKind::Any: return schema == false ? "null" : "any";
      case TypeKind::Reference: return referred_name(schema["$ref"].get<std::string>());
      case TypeKind::Enum: return enum_type(schema);
      case TypeKind::TypeList: return listed_types(schema["type"]);
      case TypeKind::AnyOf: {
        Lines options;
        for (const SortedJson& option : schema["anyOf"]) options.push_back(type_of(option, indent));
        return fmt::format("{}", fmt::join(options, " | "));
      }
      case TypeKind::Named: break;
    }
    const std::string name = schema["type"];
    if (name == "object") return object_type(schema, indent);
    if (name == "array") return array_type(keyword(schema, "items"), indent);
    return name == "integer" ? "number" : name;
  }

  std::string referred_name(const std::string& reference) {
    if (reference == "#") {
      refers_to_root_ = true;
      return "parameters";
    }
    std::string name = reference.substr(reference.rfind('/') + 1);
    if (!reference.starts_with("#/$defs/") || !defined_.contains(name)) fail("a reference has no definition");
    return name;
  }

  std::string array_type(const SortedJson& items, const std::string& indent) {
    if (items.empty() || items == false) return "Array<any>";
    const std::string inner = indent + kLevel;
    const std::string comments = comments_of(items, inner);
    if (comments.empty()) return fmt::format("Array<{}>", type_of(items, indent));
    return fmt::format("Array<\n{}{}{}\n{}>", comments, inner, type_of(items, inner), indent);
  }

  std::string object_type(const SortedJson& schema, const std::string& indent) {
    for (const auto& [name, definition] : keyword(schema, "$defs").items()) {
      if (defined_.insert(name).second) definitions_.emplace_back(name, &definition);
    }
    const std::string inner = indent + kLevel;
    const SortedJson& others = keyword(schema, "additionalProperties");
    const std::string others_type = others.is_null()  ? ""
                                    : others == false ? "never"
                                                      : type_of(others, inner);
    std::vector<Field> fields = fields_of(schema, inner);
    std::ranges::stable_partition(fields, &Field::is_required);
    Lines lines;
    for (Field& field : fields) lines.push_back(std::move(field.text));
    if (!others.is_null()) lines.push_back(fmt::format("{}[k: string]: {}", inner, others_type));
    std::string type = in_braces(lines, indent);
    memory_.cover(2 * type.size());
    return type;
  }

  std::vector<Field> fields_of(const SortedJson& schema, const std::string& indent) {
    std::set<std::string> required;
    for (const SortedJson& name : keyword(schema, "required")) required.insert(name.get<std::string>());
    std::vector<Field> fields;
    for (const auto& [name, property] : keyword(schema, "properties").items()) {
      std::string text = comments_of(property, indent);
      if (const SortedJson& value = keyword(property, "default"); !value.is_null())
        text +=
            fmt::format("{}// Default: {}\n", indent, value.is_string() ? value.dump() : python_text(value));
      const bool is_required = required.contains(name);
      text += fmt::format("{}{}{}: {}", indent, name, is_required ? "" : "?", type_of(property, indent));
      fields.push_back({std::move(text), is_required});
    }
    return fields;
  }

  std::vector<std::pair<std::string, const SortedJson*>> definitions_;  // in the order in which they were met
  std::set<std::string> defined_;
  bool refers_to_root_ = false;
  MemoryLease memory_;
};

}  // namespace

std::optional<std::string> typescript_tools(const Json& tools) {
  std::string text = "# Tools\n\n## functions\nnamespace functions {\n";
  try {
    for (const SortedJson& tool : SortedJson(tools)) text += FunctionWriter().declare(tool.at("function"));
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
  return text + "}\n";
}

}  // namespace moesaic
