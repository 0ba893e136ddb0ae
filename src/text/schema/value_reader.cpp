#include "text/schema/value_reader.h"

#include <map>
#include <utility>

#include "core/error.h"
#include "text/regular/formats.h"
#include "text/schema/keywords.h"

namespace moesaic::schema {

using Relation = Compared::Relation;

Term ValueReader::read(const Json& schema) {
  Terms terms;
  if (const Json* type = keyword(schema, "type")) terms.push_back(read_type(*type));
  if (const Json* values = keyword(schema, "enum")) terms.push_back(one_of_values(list_in(*values, "enum")));
  if (schema.contains("const")) terms.push_back(equal_to(schema["const"]));
  terms.push_back(formulas_.for_kinds(kString, read_string(schema)));
  terms.push_back(formulas_.for_kinds(kNumber, read_number(schema)));
  return formulas_.all_of(terms);
}

Term ValueReader::only(Kinds kinds) {
  return kinds == kEveryKind ? kAlways : formulas_.for_kinds(kEveryKind & ~kinds, kNever);
}
Term ValueReader::only(Kinds kind, Term term) {
  return formulas_.all_of({only(kind), formulas_.for_kinds(kind, term)});
}

Term ValueReader::counted(std::optional<std::int64_t> min, std::optional<std::int64_t> max) {
  return formulas_.all_of(
      {min > 0 ? formulas_.add(AtLeast{*min}) : kAlways, max ? ~formulas_.add(AtLeast{*max + 1}) : kAlways});
}

Term ValueReader::read_type(const Json& type) {
  static const std::map<std::string, Kinds> kTypes = {
      {"null", kNull},     {"boolean", kTrue | kFalse}, {"number", kNumber}, {"integer", kNumber},
      {"string", kString}, {"array", kArray},           {"object", kObject}};
  if (type.is_object()) malformed("type", "a name or a list of names");
  Kinds kinds = 0;
  bool has_fractions = false;
  for (const Json& each : type) {
    const auto found = kTypes.find(text_in(each, "type"));
    if (found == kTypes.end()) fail("the 'type' {:.60} is not one of JSON Schema's", to_text(each));
    kinds |= found->second;
    has_fractions |= found->first == "number";
  }
  if (has_fractions || (kinds & kNumber) == 0) return only(kinds);
  return formulas_.all_of(
      {only(kinds), formulas_.for_kinds(kNumber, formulas_.add(Compared{Relation::Integer}))});
}

Term ValueReader::one_of_values(const Json::array_t& values) {
  std::vector<std::string> strings;
  Terms terms;
  for (const Json& value : values)
    value.is_string() ? strings.push_back(value.get<std::string>()) : terms.push_back(equal_to(value));
  if (!strings.empty()) terms.push_back(only(kString, in(Automaton::one_of(strings))));
  return formulas_.any_of(terms);
}

Term ValueReader::equal_to(const Json& value) {
  if (value.is_null()) return only(kNull);
  if (value.is_boolean()) return only(value.get<bool>() ? kTrue : kFalse);
  if (value.is_number()) return only(kNumber, formulas_.add(Compared{Relation::Equal, value.dump()}));
  if (value.is_string()) return one_of_values({value});
  Terms terms{counted(value.size(), value.size())};
  std::size_t index = 0;
  for (const auto& [name, part] : value.items()) {
    const Term term = equal_to(part);
    terms.push_back(value.is_array() ? formulas_.add(Items{index++, false, term})
                                     : formulas_.all_of({formulas_.add(Property{formulas_.name(name), term}),
                                                         formulas_.has(formulas_.name(name))}));
  }
  return only(value.is_array() ? kArray : kObject, formulas_.all_of(terms));
}

Term ValueReader::in(Automaton automaton) {
  return formulas_.add(InLanguage{formulas_.languages.add(std::move(automaton))});
}

Term ValueReader::read_string(const Json& schema) {
  Terms terms{counted(count_in(schema, "minLength"), count_in(schema, "maxLength"))};
  if (const Json* pattern = keyword(schema, "pattern"))
    terms.push_back(formulas_.add(InLanguage{formulas_.languages.of_pattern(text_in(*pattern, "pattern"))}));
  if (const Json* name = keyword(schema, "format")) {
    if (const Format* format = strings_of_format(text_in(*name, "format"))) {
      terms.push_back(in(format->strings));
      if (format->max_length < StringSet::kUnbounded) terms.push_back(counted(0, format->max_length));
    }
  }
  return formulas_.all_of(terms);
}

Term ValueReader::read_number(const Json& schema) {
  Terms terms;
  for (const bool is_lower : {true, false}) {
    const char* const inclusive_name = is_lower ? "minimum" : "maximum";
    const char* const exclusive_name = is_lower ? "exclusiveMinimum" : "exclusiveMaximum";
    const auto add_bound = [&](const Json& bound, const char* name, bool is_inclusive) {
      const Relation relation = is_inclusive == is_lower ? Relation::AtOrAbove : Relation::Above;
      const Term above = formulas_.add(Compared{relation, number_in(bound, name)});
      terms.push_back(is_lower ? above : ~above);
    };
    // In draft 4 the exclusive keyword is a boolean that modifies the inclusive one.
    const Json* const exclusive = keyword(schema, exclusive_name);
    if (exclusive && !exclusive->is_boolean()) add_bound(*exclusive, exclusive_name, false);
    if (const Json* bound = keyword(schema, inclusive_name))
      add_bound(*bound, inclusive_name, !exclusive || *exclusive != true);
  }
  if (const Json* step = keyword(schema, "multipleOf")) {
    if (!step->is_number() || step->get<double>() <= 0) malformed("multipleOf", "a number above 0");
    terms.push_back(formulas_.add(Compared{Relation::MultipleOf, step->dump()}));
  }
  return formulas_.all_of(terms);
}

}  // namespace moesaic::schema
