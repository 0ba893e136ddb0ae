#include "text/schema/schema_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/schema/keywords.h"
#include "text/schema/references.h"
#include "text/schema/value_reader.h"

namespace moesaic::schema {
namespace {

bool is_draft_7_or_older(const Json& document) {
  const Json* const draft = keyword(document, "$schema");
  return draft && draft->is_string() &&
         draft->get_ref<const std::string&>().find("/draft-0") != std::string::npos;
}

// A oneOf of constants is how an enum with titles is written. It can be too long to check each pair in the
// usual way.
bool are_distinct_constants(const Json::array_t& schemas) {
  std::set<Json> seen;
  return std::ranges::all_of(schemas, [&](const Json& schema) {
    const Json* const value = keyword(schema, "const");
    return value && value->is_primitive() && !keyword(schema, "$ref") && seen.insert(*value).second;
  });
}

// Covered lists the properties and items that a schema has subschemas for.
struct Covered {
  std::set<Name> names;
  Language patterns = kNoString;
  std::size_t items = 0;  // SIZE_MAX stands for all.

  bool operator==(const Covered&) const = default;
};

class SchemaReader {
 public:
  SchemaReader(const Json& document, const SchemaOptions& options, Formulas& formulas, ValuePath& path)
      : options_(options),
        formulas_(formulas),
        path_(path),
        references_(document),
        references_stand_alone_(is_draft_7_or_older(document)) {}

  Term read_root() {
    const Term term = read_target(references_.root());
    for (const Term target : formulas_.recursion_targets) check_descends(target);
    if (!options_.is_arguments) return term;
    return formulas_.all_of({term, values_.only(kObject), no_unlisted_arguments(references_.root())});
  }

 private:
  Term read(Subschema at) {
    spend_work();
    const Json& schema = *at.schema;
    if (schema.is_boolean()) return schema.get<bool>() ? kAlways : kNever;
    if (!schema.is_object())
      fail("a schema must be an object, true or false, and not {:.60}", to_text(schema));
    for (const char* name : {"$dynamicRef", "$recursiveRef"}) {
      if (keyword(schema, name)) fail("'{}' is not supported", name);
    }

    if (const Json* reference = keyword(schema, "$ref"); reference && references_stand_alone_)
      return read_combination(at, "$ref", *reference);

    Terms terms{values_.read(schema)};
    terms.push_back(formulas_.for_kinds(kArray, read_array(at)));
    terms.push_back(formulas_.for_kinds(kObject, read_object(at)));
    for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
      if (!value.is_null()) terms.push_back(read_combination(at, name, value));
    }
    return formulas_.all_of(terms);
  }

  Term read(Subschema parent, const Json& child) { return read(parent.inner(child)); }
  Term read_at(std::string_view step, Subschema parent, const Json& child) {
    return path_.within(step, [&] { return read(parent, child); });
  }
  Term read_optional(Subschema at, const char* name) {
    const Json* const child = keyword(*at.schema, name);
    return child ? read(at, *child) : kAlways;
  }
  Terms read_each(Subschema at, const Json& list, std::string_view name) {
    Terms terms;
    for (const Json& child : list_in(list, name)) terms.push_back(read(at, child));
    return terms;
  }

  Term read_target(Subschema target) {
    const auto [entry, is_new] = targets_.try_emplace(target.schema, formulas_.recursion_targets.size());
    const int index = entry->second;
    if (is_new) {
      formulas_.recursion_targets.push_back(formulas_.add(Recursion{index}));
      const Term term = read(target);
      formulas_.recursion_targets[index] = term;
    }
    return formulas_.recursion_targets[index];
  }

  // A schema may refer to itself only for a part of its value, or validation would never end.
  void check_descends(Term term) {
    spend_work();
    const auto [entry, is_new] = is_checked_.try_emplace(term.code / 2, false);
    if (!is_new && !entry->second)
      fail("a '$ref' leads back to itself without entering a property or an item");
    if (!is_new) return;
    const Formula& formula = formulas_[term];
    const auto check_each = [&](const Terms& parts) {
      std::ranges::for_each(parts, [&](Term part) { check_descends(part); });
    };
    if (const auto* all = std::get_if<AllOf>(&formula)) check_each(all->parts);
    if (const auto* one = std::get_if<OneOf>(&formula)) check_each(one->parts);
    if (const auto* guarded = std::get_if<ForKinds>(&formula)) check_descends(guarded->term);
    if (const auto* back = std::get_if<Recursion>(&formula))
      check_descends(formulas_.recursion_targets[back->target]);
    entry->second = true;
  }

  // The result is kAlways for a keyword that combines nothing.
  Term read_combination(Subschema at, const std::string& name, const Json& value) {
    if (name == "$ref") return read_target(references_.resolve(at, text_in(value, name)));
    if (name == "allOf") return formulas_.all_of(read_each(at, value, name));
    if (name == "anyOf" || (name == "oneOf" && are_distinct_constants(list_in(value, name))))
      return formulas_.any_of(read_each(at, value, name));
    if (name == "oneOf")
      return formulas_.all_of(
          {formulas_.add(OneOf{read_each(at, value, name)}), read_discriminator(*at.schema)});
    if (name == "not") return ~read(at, value);
    if (name == "if")
      return either_way(read(at, value), read_optional(at, "then"), read_optional(at, "else"));
    return kAlways;
  }

  // The two alternatives exclude each other, which keeps many conditions on one property from multiplying.
  Term either_way(Term condition, Term then, Term otherwise) {
    if (then == otherwise) return then;
    return formulas_.any_of({formulas_.all_of({condition, then}), formulas_.all_of({~condition, otherwise})});
  }

  // Pydantic needs the tag to parse a reply, but does not list it as required if it has a default.
  Term read_discriminator(const Json& schema) {
    const Json* const discriminator = keyword(schema, "discriminator");
    const Json* const tag = discriminator ? keyword(*discriminator, "propertyName") : nullptr;
    return tag && tag->is_string() ? formulas_.for_kinds(kObject, has(tag->get<std::string>())) : kAlways;
  }

  Term has(const std::string& name) { return formulas_.has(formulas_.name(name)); }
  std::vector<Name> names_in(const Json& list, std::string_view origin) {
    std::vector<Name> names;
    for (const Json& name : list_in(list, origin)) {
      if (!name.is_string()) malformed(origin, "a list of names");
      names.push_back(formulas_.name(name.get<std::string>()));
    }
    return names;
  }
  // Returns the schemas of the first items, and the schema of the rest. Before 2020-12 their keywords had
  // other names.
  static std::pair<const Json*, const Json*> item_schemas(const Json& schema) {
    const Json* const items = keyword(schema, "items");
    if (items && items->is_array()) return {items, keyword(schema, "additionalItems")};
    return {keyword(schema, "prefixItems"), items};
  }

  Term items_from(std::size_t index, Term term) {
    return term == kAlways ? kAlways : formulas_.add(Items{index, true, term});
  }

  Term read_array(Subschema at) {
    const Json& schema = *at.schema;
    const auto read_item = [&](const Json& item) { return read_at(ValuePath::kItem, at, item); };
    Terms terms{values_.counted(count_in(schema, "minItems"), count_in(schema, "maxItems"))};
    const auto [first, rest] = item_schemas(schema);
    std::size_t index = 0;
    if (first) {
      for (const Json& item : list_in(*first, "prefixItems"))
        terms.push_back(formulas_.add(Items{index++, false, read_item(item)}));
    }
    if (rest) terms.push_back(items_from(index, read_item(*rest)));

    if (const Json* wanted = keyword(schema, "contains")) {
      const std::int64_t min = count_in(schema, "minContains").value_or(1);
      if (min > 1) fail("'minContains' above 1 is not supported");
      if (count_in(schema, "maxContains")) fail("'maxContains' is not supported");
      if (min == 1) terms.push_back(~items_from(0, ~read_item(*wanted)));
    }
    if (const Json* unique = keyword(schema, "uniqueItems")) {
      if (!unique->is_boolean()) malformed("uniqueItems", "true or false");
      if (*unique == true) terms.push_back(formulas_.add(UniqueItems{}));
    }
    if (const Json* other = keyword(schema, "unevaluatedItems"); other && *other != true) {
      const std::size_t covered = evaluated(at, "unevaluatedItems").items;
      if (covered != SIZE_MAX) terms.push_back(items_from(covered, read_item(*other)));
    }
    return formulas_.all_of(terms);
  }

  // The atom is needed even if every value satisfies it, as it mentions the other properties.
  Term properties_beyond(const Covered& covered, Term term) {
    return formulas_.add(Properties{formulas_.languages.complement(covered.patterns),
                                    {covered.names.begin(), covered.names.end()},
                                    term});
  }

  Term read_object(Subschema at) {
    const Json& schema = *at.schema;
    const auto read_unlisted = [&](const Json& value) { return read_at(ValuePath::kUnlisted, at, value); };
    Terms terms{values_.counted(count_in(schema, "minProperties"), count_in(schema, "maxProperties"))};
    for (const auto& [name, value] : table_in(schema, "properties")) {
      terms.push_back(formulas_.add(Property{formulas_.name(name), read_at(name, at, value)}));
      // Draft 3 marked the property itself, and people still do.
      if (const Json* required = keyword(value, "required"); required && *required == true)
        terms.push_back(has(name));
    }
    if (const Json* names = keyword(schema, "required"); names && !names->is_boolean()) {
      for (const Name name : names_in(*names, "required")) terms.push_back(formulas_.has(name));
      terms.push_back(read_order(schema, *names));
    }
    for (const auto& [pattern, value] : table_in(schema, "patternProperties"))
      terms.push_back(
          formulas_.add(Properties{formulas_.languages.of_pattern(pattern), {}, read_unlisted(value)}));

    Covered own;
    cover_properties(schema, own);
    if (const Json* other = keyword(schema, "additionalProperties")) {
      terms.push_back(properties_beyond(own, read_unlisted(*other)));
    } else if (options_.closes_objects &&
               (keyword(schema, "properties") || keyword(schema, "patternProperties"))) {
      terms.push_back(properties_beyond(own, kNever));
    }
    if (const Json* other = keyword(schema, "unevaluatedProperties"))
      terms.push_back(properties_beyond(*other == true ? own : evaluated(at, "unevaluatedProperties"),
                                        read_unlisted(*other)));
    if (const Json* names = keyword(schema, "propertyNames"))
      terms.push_back(formulas_.add(PropertyNames{read_unlisted(*names)}));

    for (const char* origin : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const auto& [name, value] : table_in(schema, origin)) {
        if (value.is_array()) {
          for (const Name needed : names_in(value, origin))
            terms.push_back(formulas_.add(Dependency{formulas_.name(name), needed}));
        } else {
          terms.push_back(either_way(has(name), read(at, value), kAlways));
        }
      }
    }
    return formulas_.all_of(terms);
  }

  // The order matters, as when `reasoning` comes before `answer`. But if `required` and `properties` disagree
  // on the order, the schema does not mean to set one, unless it is closed, as in OpenAI's strict mode.
  Term read_order(const Json& schema, const Json& required) {
    std::map<std::string, std::size_t> places;
    for (const Json& name : required) places.emplace(name, places.size());
    InOrder order;
    std::vector<std::size_t> required_places;
    for (const auto& [name, value] : table_in(schema, "properties")) {
      if (!places.contains(name)) continue;
      order.names.push_back(formulas_.name(name));
      required_places.push_back(places[name]);
    }
    const bool is_closed = options_.closes_objects || (schema.contains("additionalProperties") &&
                                                       schema["additionalProperties"] == false);
    const bool is_meant = std::ranges::is_sorted(required_places) ||
                          (is_closed && order.names.size() == table_in(schema, "properties").size());
    return is_meant && order.names.size() > 1 ? formulas_.add(std::move(order)) : kAlways;
  }

  void cover_properties(const Json& schema, Covered& covered) {
    for (const auto& [name, value] : table_in(schema, "properties"))
      covered.names.insert(formulas_.name(name));
    for (const auto& [pattern, value] : table_in(schema, "patternProperties"))
      covered.patterns =
          formulas_.languages.union_of(covered.patterns, formulas_.languages.of_pattern(pattern));
  }

  // Gathers the schemas that always apply to the same value as `at` and, with `conditional_too`, those that
  // apply under a condition.
  void gather_beside(Subschema at, bool conditional_too, std::set<const Json*>& found) {
    spend_work();
    if (!at.schema->is_object() || !found.insert(at.schema).second) return;
    for (const auto& [name, value] : at.schema->get_ref<const Json::object_t&>()) {
      const auto is_among = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::count(names, name) > 0;
      };
      if (name == "$ref" && !value.is_null()) {
        gather_beside(references_.resolve(at, text_in(value, name)), conditional_too, found);
      } else if (name == "allOf" ||
                 (conditional_too && is_among({"anyOf", "oneOf", "dependencies", "dependentSchemas"}))) {
        for (const Json& part : value) gather_beside(at.inner(part), conditional_too, found);
      } else if (conditional_too && is_among({"if", "then", "else"})) {
        gather_beside(at.inner(value), conditional_too, found);
      }
    }
  }

  // Returns what the keyword `name`, which is unevaluatedItems or unevaluatedProperties, does not apply to.
  Covered evaluated(Subschema at, const char* name) {
    const auto cover = [&](bool conditional_too) {
      std::set<const Json*> schemas;
      gather_beside(at, conditional_too, schemas);
      Covered covered;
      for (const Json* schema : schemas) {
        const bool covers_rest = schema != at.schema && keyword(*schema, name);
        if (name == std::string_view("unevaluatedProperties")) {
          cover_properties(*schema, covered);
          if (covers_rest || keyword(*schema, "additionalProperties")) covered.patterns = kEveryString;
        } else {
          if (keyword(*schema, "contains")) fail("'{}' beside 'contains' is not supported", name);
          const auto [first, rest] = item_schemas(*schema);
          covered.items = std::max(covered.items, covers_rest || rest ? SIZE_MAX : first ? first->size() : 0);
        }
      }
      return covered;
    };
    Covered covered = cover(false);
    if (covered != cover(true))
      fail("'{}' is not supported where it depends on which alternative holds", name);
    return covered;
  }

  Term no_unlisted_arguments(Subschema root) {
    std::set<const Json*> schemas;
    gather_beside(root, true, schemas);
    Covered listed;
    bool has_list = root.schema->empty();
    for (const Json* schema : schemas) {
      for (const char* name :
           {"additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames",
            "minProperties", "dependencies", "dependentRequired", "const", "enum"}) {
        if (keyword(*schema, name)) return kAlways;
      }
      has_list |= keyword(*schema, "properties") != nullptr;
      cover_properties(*schema, listed);
      if (const Json* required = keyword(*schema, "required")) {
        for (const Json& name : *required) {
          if (name.is_string()) listed.names.insert(formulas_.name(name.get<std::string>()));
        }
      }
    }
    return has_list ? formulas_.for_kinds(kObject, properties_beyond(listed, kNever)) : kAlways;
  }

  const SchemaOptions& options_;
  Formulas& formulas_;
  ValuePath& path_;
  ValueReader values_{formulas_};
  References references_;
  bool references_stand_alone_;         // The older drafts ignore whatever stands beside a `$ref`.
  std::map<const Json*, int> targets_;  // The values index `recursion_targets`.
  std::map<int, bool> is_checked_;      // A formula maps to false while check_descends() is within it.
};

}  // namespace

Term read_schema(const Json& document, const SchemaOptions& options, Formulas& formulas, ValuePath& path) {
  return SchemaReader(document, options, formulas, path).read_root();
}

}  // namespace moesaic::schema
