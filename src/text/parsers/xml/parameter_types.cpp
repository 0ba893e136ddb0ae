#include "text/parsers/xml/parameter_types.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "core/utf8.h"
#include "text/regular/formats.h"
#include "text/regular/regex.h"

namespace moesaic {
namespace {

using namespace json_types;

// The value is nullopt where a schema says nothing about types.
using StatedTypes = std::optional<JsonTypes>;

// These limits bound the work of one lookup. A step is a subschema, a pattern or a member of an enum.
constexpr int kMaxLookupSteps = 10'000;
constexpr std::size_t kMaxLookupDepth = 64;

// The result is null where there is no such member.
const SortedJson& member(const SortedJson& object, const std::string& key) {
  static const SortedJson absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const SortedJson& schema_of_item(const SortedJson& array, std::size_t index) {
  const SortedJson& first = member(array, "prefixItems");
  return first.is_array() && index < first.size() ? first[index] : member(array, "items");
}

StatedTypes both(StatedTypes a, StatedTypes b) { return a && b ? StatedTypes(*a & *b) : a ? a : b; }
StatedTypes either(StatedTypes a, StatedTypes b) { return a && b ? StatedTypes(*a | *b) : a ? a : b; }

// Hand-written schemas often have Python's names.
StatedTypes named_types(const SortedJson& name) {
  constexpr std::pair<std::string_view, JsonTypes> kNames[] = {
      {"string", kString}, {"str", kString},   {"integer", kInteger}, {"int", kInteger},
      {"number", kNumber}, {"float", kNumber}, {"double", kNumber},   {"boolean", kBoolean},
      {"bool", kBoolean},  {"array", kArray},  {"list", kArray},      {"tuple", kArray},
      {"object", kObject}, {"dict", kObject},  {"null", kNull}};
  for (const auto& [spelling, types] : kNames) {
    if (name.is_string() && name.get_ref<const std::string&>() == spelling) return types;
  }
  return std::nullopt;
}

JsonTypes types_of_constant(const SortedJson& value) {
  if (value.is_number()) return kNumber;
  if (value.is_structured()) return value.is_object() ? kObject : kArray;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

// A schema without a type still shows by its keywords what it is about, though a string fits it too.
StatedTypes implied_types(const SortedJson& schema) {
  constexpr std::pair<const char*, JsonTypes> kKeywords[] = {{"properties", kObject},
                                                             {"additionalProperties", kObject},
                                                             {"patternProperties", kObject},
                                                             {"required", kObject},
                                                             {"items", kArray},
                                                             {"prefixItems", kArray},
                                                             {"minimum", kNumber},
                                                             {"maximum", kNumber},
                                                             {"exclusiveMinimum", kNumber},
                                                             {"exclusiveMaximum", kNumber},
                                                             {"multipleOf", kNumber}};
  for (const auto& [keyword, types] : kKeywords) {
    if (schema.contains(keyword)) return types | kString;
  }
  return std::nullopt;
}

// Returns the quantity that bounds apply to: a number's value, or else the length.
double measure_of(const SortedJson& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return static_cast<double>(value.size());
  return static_cast<double>(utf8::count(value.get_ref<const std::string&>()));
}

bool is_within_bounds(const SortedJson& value, const SortedJson& schema) {
  const double measure = measure_of(value);
  const auto holds = [&](const char* keyword, auto compare) {
    const SortedJson& bound = member(schema, keyword);
    return !bound.is_number() || compare(measure, bound.get<double>());
  };
  if (value.is_string())
    return holds("minLength", std::greater_equal()) && holds("maxLength", std::less_equal());
  if (value.is_array())
    return holds("minItems", std::greater_equal()) && holds("maxItems", std::less_equal());
  if (value.is_object())
    return holds("minProperties", std::greater_equal()) && holds("maxProperties", std::less_equal());
  const auto is_multiple = [](double number, double unit) {
    return std::abs(std::remainder(number, unit)) <= 1e-9 * unit;
  };
  return !value.is_number() ||
         (holds("minimum", std::greater_equal()) && holds("exclusiveMinimum", std::greater()) &&
          holds("maximum", std::less_equal()) && holds("exclusiveMaximum", std::less()) &&
          holds("multipleOf", is_multiple));
}

}  // namespace

JsonTypes json_types::type_of(std::string_view json) {
  switch (json.at(0)) {
    case '{': return kObject;
    case '[': return kArray;
    case '"': return kString;
    case 'n': return kNull;
    case 't':
    case 'f': return kBoolean;
    default: return json.find_first_of(".eE") == std::string_view::npos ? kInteger : kFraction;
  }
}

// Patterns compiles each of a schema's patterns once. A pattern that is unsupported or over the limits
// matches nothing.
class ParameterTypes::Patterns {
 public:
  bool matches(const std::string& pattern, const std::string& text) {
    const auto [entry, is_new] = languages_.try_emplace(pattern);
    if (is_new && time_left_.count() > 0) entry->second = compile(pattern);
    return entry->second.matches(text);
  }

 private:
  static constexpr std::size_t kMaxCompileBytes = 16 << 20;

  Automaton compile(const std::string& pattern) {
    const WorkGuard guard(time_left_, kMaxCompileBytes);
    Automaton language;
    try {
      language = strings_matching(pattern);
    } catch (const Error&) {
      // The language stays empty.
    }
    time_left_ = guard.time_left();
    memory_.add(language.bytes());
    return language;
  }

  std::map<std::string, Automaton> languages_;
  std::chrono::nanoseconds time_left_ = std::chrono::seconds(1);
  MemoryLease memory_;
};

// A Lookup is one walk through the schema, for one parameter.
class ParameterTypes::Lookup {
 public:
  // If there is a `candidate`, a subschema allows no type unless that value fits it, as far as types,
  // constants, bounds and patterns tell.
  Lookup(ParameterTypes& owner, const ParameterKey& key, const SortedJson* candidate = nullptr)
      : owner_(owner), key_(key), candidate_(candidate) {}

  StatedTypes run() { return walk(*owner_.schema_, &Lookup::of_container); }
  bool finds_a_place() const { return has_place_ || !saw_properties_; }

 private:
  using Reading = StatedTypes (Lookup::*)(const SortedJson&);
  using Visit = std::tuple<const SortedJson*, Reading, std::size_t>;

  bool step() { return steps_++ < kMaxLookupSteps; }

  // Joins what `read` finds in `schema` and in the schemas that it refers to or combines.
  StatedTypes walk(const SortedJson& schema, Reading read) {
    const Visit visit(&schema, read, level_);
    if (!schema.is_object() || !step() || path_.size() == kMaxLookupDepth) return std::nullopt;
    if (std::find(path_.begin(), path_.end(), visit) != path_.end()) return std::nullopt;
    path_.push_back(visit);

    StatedTypes types = (this->*read)(schema);
    types = both(types, walk(target(member(schema, "$ref")), read));
    for (const SortedJson& part : member(schema, "allOf")) {
      if (!step()) break;
      types = both(types, walk(part, read));
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      StatedTypes options;
      for (const SortedJson& option : member(schema, keyword)) {
        if (!step()) break;
        // An alternative that says nothing of a value takes it as it is written.
        const StatedTypes found = walk(option, read);
        options =
            either(options, read == &Lookup::of_value ? found.value_or(candidate_ ? kAny : kString) : found);
      }
      types = both(types, options);
    }
    path_.pop_back();
    return types || candidate_ || read != &Lookup::of_value ? types : implied_types(schema);
  }

  const SortedJson& target(const SortedJson& reference) const {
    static const SortedJson absent;
    if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) return absent;
    try {
      return owner_.schema_->at(SortedJson::json_pointer(reference.get_ref<const std::string&>().substr(1)));
    } catch (const SortedJson::exception&) {
      return absent;
    }
  }

  StatedTypes of_container(const SortedJson& schema) {
    const ParameterKey& key = key_at(level_);
    const std::string* const name = std::get_if<std::string>(&key);
    const StatedTypes types =
        name ? of_property(schema, *name) : of_member(schema_of_item(schema, std::get<std::size_t>(key)));
    StatedTypes listed = within_constant(member(schema, "const"));
    for (const SortedJson& value : member(schema, "enum")) {
      if (!step()) break;
      listed = either(listed, within_constant(value));
    }
    return both(types, listed);
  }

  const ParameterKey& key_at(std::size_t level) const {
    return level < owner_.parents_.size() ? owner_.parents_[level] : key_;
  }

  // Follows the remaining keys into a value that the schema spells out.
  StatedTypes within_constant(const SortedJson& constant) const {
    const SortedJson* value = &constant;
    for (std::size_t level = level_; level <= owner_.parents_.size(); ++level) {
      const std::string* const name = std::get_if<std::string>(&key_at(level));
      const std::size_t index = name ? 0 : std::get<std::size_t>(key_at(level));
      if (name ? !value->contains(*name) : !value->is_array() || index >= value->size()) return std::nullopt;
      value = name ? &(*value)[*name] : &(*value)[index];
    }
    return of_constant(*value);
  }

  // `schema` is that of the member which the key at the current level names.
  StatedTypes of_member(const SortedJson& schema) {
    if (level_ == owner_.parents_.size()) return walk(schema, &Lookup::of_value);
    ++level_;
    const StatedTypes types = walk(schema, &Lookup::of_container);
    --level_;
    return types;
  }

  StatedTypes of_property(const SortedJson& schema, const std::string& key) {
    const SortedJson& properties = member(schema, "properties");
    saw_properties_ |= !properties.empty();
    if (rules_out_given_strings(properties)) return 0;

    StatedTypes types;
    bool is_listed = properties.contains(key);
    if (is_listed) types = of_member(member(properties, key));
    for (const auto& pattern : member(schema, "patternProperties").items()) {
      if (!step()) break;
      if (!owner_.patterns_->matches(pattern.key(), key)) continue;
      is_listed = true;
      types = both(types, of_member(pattern.value()));
    }
    has_place_ |= is_listed;
    if (is_listed) return types;
    const SortedJson& others = member(schema, "additionalProperties");
    has_place_ |= others.is_object() || others == true;
    return of_member(others);
  }

  // Returns whether `properties` belong to an alternative of a discriminated union that the call has not
  // chosen.
  bool rules_out_given_strings(const SortedJson& properties) {
    if (path_.size() == level_ + 1) return false;
    for (const auto& [key, value] : owner_.strings_[level_]) {
      if (!step()) break;
      const SortedJson& property = member(properties, key);
      const SortedJson& values = member(property, "enum");
      const SortedJson& only =
          values.is_array() && values.size() == 1 ? values[0] : member(property, "const");
      if (only.is_string() && only != value) return true;
    }
    return false;
  }

  StatedTypes of_value(const SortedJson& schema) {
    StatedTypes types;
    for (const SortedJson& name : member(schema, "type")) {  // one name, or a list
      if (!step()) break;
      types = either(types, named_types(name));
    }
    if (types && member(schema, "nullable") == true) *types |= kNull;
    if (schema.contains("const")) types = both(types, of_constant(schema["const"]));
    StatedTypes listed;
    for (const SortedJson& value : member(schema, "enum")) {
      if (!step()) break;
      listed = either(listed, of_constant(value));
    }
    types = both(types, listed);
    if (candidate_ && !(is_within_bounds(*candidate_, schema) && text_fits(schema) && members_fit(schema)))
      return 0;
    return types;
  }

  JsonTypes of_constant(const SortedJson& value) const {
    return !candidate_ || value == *candidate_ ? types_of_constant(value) : 0;
  }

  bool text_fits(const SortedJson& schema) const {
    if (!candidate_->is_string()) return true;
    const auto& text = candidate_->get_ref<const std::string&>();
    const SortedJson& pattern = member(schema, "pattern");
    const SortedJson& name = member(schema, "format");
    const Format* const format =
        name.is_string() ? strings_of_format(name.get_ref<const std::string&>()) : nullptr;
    return (!format || format->strings.matches(text)) &&
           (!pattern.is_string() || owner_.patterns_->matches(pattern.get_ref<const std::string&>(), text));
  }

  bool members_fit(const SortedJson& schema) {
    const SortedJson& value = *candidate_;
    if (value.is_array()) {
      if (member(schema, "uniqueItems") == true && std::set(value.begin(), value.end()).size() < value.size())
        return false;
      for (std::size_t i = 0; i < value.size() && step(); ++i) {
        if (!fits(value[i], schema_of_item(schema, i))) return false;
      }
    } else if (value.is_object()) {
      for (const SortedJson& key : member(schema, "required")) {
        if (!step()) break;
        if (key.is_string() && !value.contains(key.get_ref<const std::string&>())) return false;
      }
      const SortedJson& properties = member(schema, "properties");
      for (const auto& item : value.items()) {
        if (!step()) break;
        if (properties.contains(item.key())) {
          if (!fits(item.value(), properties[item.key()])) return false;
        } else if (!schema.contains("patternProperties") &&
                   !fits(item.value(), member(schema, "additionalProperties"))) {
          return false;
        }
      }
    }
    return true;
  }

  bool fits(const SortedJson& part, const SortedJson& schema) {
    if (schema.is_boolean()) return schema.get<bool>();
    const SortedJson* const whole = std::exchange(candidate_, &part);
    const JsonTypes types = walk(schema, &Lookup::of_value).value_or(kAny);
    candidate_ = whole;
    return (types & (part.is_number_float() ? kFraction : types_of_constant(part))) != 0;
  }

  ParameterTypes& owner_;
  const ParameterKey& key_;
  std::size_t level_ = 0;  // The walk has passed this many of the owner's parents.
  const SortedJson* candidate_;
  std::vector<Visit> path_;  // A reference back into this path is a cycle.
  int steps_ = 0;
  bool saw_properties_ = false;
  bool has_place_ = false;
};

ParameterTypes::ParameterTypes(std::string_view schema)
    : schema_(std::make_unique<SortedJson>()), patterns_(std::make_unique<Patterns>()) {
  if (schema.empty()) return;
  try {
    const JsonFootprint footprint = json_footprint(schema, "parameters");
    memory_.add(footprint.value_bytes + footprint.parser_bytes);
    *schema_ = parse_sorted_json(schema, "parameters");
  } catch (const Error&) {
    // A schema that is not valid JSON counts as empty.
  }
}

ParameterTypes::~ParameterTypes() = default;

std::optional<JsonTypes> ParameterTypes::stated(const ParameterKey& key) {
  const StatedTypes types = Lookup(*this, key).run();
  return types == JsonTypes{0} ? std::nullopt : types;
}

bool ParameterTypes::allows(const ParameterKey& key, std::string_view json) {
  try {
    const SortedJson candidate = parse_sorted_json(json, "a value");
    return (Lookup(*this, key, &candidate).run().value_or(kAny) & type_of(json)) != 0;
  } catch (const Error&) {
    return false;
  }
}

bool ParameterTypes::expects(const ParameterKey& key) {
  Lookup lookup(*this, key);
  lookup.run();
  return lookup.finds_a_place();
}

}  // namespace moesaic
