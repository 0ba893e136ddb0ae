#pragma once

#include <compare>
#include <string_view>

namespace moesaic {

// An ObjectStyle says how the outermost object is written. In XML a string has no quotes, and any other value
// is JSON.
enum class ObjectStyle {
  Braces,      // JSON
  QwenXml,     // <parameter=K>, V and </parameter>, on a line each
  MiniMaxXml,  // <parameter name="K">V</parameter> on one line
  GlmXml,  // <arg_key>K</arg_key> and <arg_value>V</arg_value>, each with or without a line break after it
  DeepSeekXml,   // <｜DSML｜parameter name="K" string="true">V</｜DSML｜parameter> on one line, or with
                 // "false"
  MiniMaxM3Xml,  // <K>V</K> with a mark before each tag; a container is elements too, and an array's are
                 // <item>
};

// A tag has no escapes, so any of these ends it.
inline constexpr std::string_view kXmlTagEnds = "<>\n";

// SchemaOptions says how a JSON schema is read, and how its values are written. Under any options, properties
// that a schema does not mention are discouraged, because models otherwise add whatever they can think of.
struct SchemaOptions {
  // If true, the value is an object of a function's arguments. It has only the arguments that the schema
  // lists, unless the schema speaks of others.
  bool is_arguments = false;
  // If true, every schema with `properties` or `patternProperties` has `additionalProperties` false by
  // default.
  bool closes_objects = false;
  // If false, required properties keep their listed order, and come before any that is not listed.
  bool any_order = false;
  // This much white space may stand between two parts. More would let a model spend its reply on it.
  int max_spaces = 1;
  ObjectStyle style = ObjectStyle::Braces;

  auto operator<=>(const SchemaOptions&) const = default;
};

}  // namespace moesaic
