#include "text/schema/schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json.h"
#include "core/threads/work_guard.h"
#include "text/schema/schema_reader.h"
#include "text/schema/solver.h"

namespace moesaic {
namespace schema {
namespace {

// Names of a class this small get an entry each, so that counting them is exact.
constexpr std::size_t kMaxEnumeratedNames = 64;

bool fits_in_tag(std::string_view name, ObjectStyle style) {
  using enum ObjectStyle;
  if (style == MiniMaxM3Xml && (name.empty() || name.starts_with('/'))) return false;
  if ((style == MiniMaxXml || style == DeepSeekXml) && name.find('"') != name.npos) return false;
  return name.find_first_of(kXmlTagEnds) == name.npos;
}

// A SchemaBuilder makes a node of each demand that can be reached from the root's, and then drops what no
// value satisfies.
class SchemaBuilder {
 public:
  SchemaBuilder(Formulas& formulas, ValuePath& path, Schema& schema)
      : formulas_(formulas), path_(path), solver_(formulas, path), schema_(schema) {}

  void build(Term root) {
    const Demand demand = solver_.narrowed(kAnyValue, root);
    node_of(demand);
    drop_unwritable_names();
    prune();
    if (schema_.nodes[0].depth == kTooDeep) {
      solver_.trace_failure(demand);
      fail("no value can satisfy the schema");
    }
    schema_.string_sets.assign(string_sets_.begin(), string_sets_.end());
  }

 private:
  int node_of(Demand demand) {
    const auto [entry, is_new] = nodes_.try_emplace(demand, schema_.nodes.size());
    if (!is_new) return entry->second;
    spend_work(2 * sizeof(Schema::Node));
    schema_.nodes.emplace_back();

    Schema::Node node{.literals = solver_.literals(demand), .numbers = solver_.shapes<NumberSet>(demand)};
    for (const StringShape& shape : solver_.shapes<StringShape>(demand))
      node.strings.push_back(set_of(shape));
    const auto add = [](auto& rules, auto rule) {
      rules.push_back(std::move(rule));
      return static_cast<int>(rules.size() - 1);
    };
    for (const ArrayShape& shape : solver_.shapes<ArrayShape>(demand))
      node.arrays.push_back(add(schema_.arrays, rule_of(shape)));
    for (const ObjectShape& shape : solver_.shapes<ObjectShape>(demand))
      node.objects.push_back(add(schema_.objects, rule_of(shape)));
    schema_.nodes[entry->second] = std::move(node);
    return entry->second;
  }

  const StringSet* set_of(const StringShape& shape) {
    return string_sets_.insert(solver_.strings_of(shape)).first->get();
  }

  const StringSet* only_name(Name name) {
    const StringSet*& set = name_sets_[name];
    if (set == nullptr)
      set = set_of({formulas_.languages.add(Automaton::one_of({&formulas_.text_of(name), 1}))});
    return set;
  }

  static Witnesses every_witness(const std::vector<Term>& witnesses) {
    if (witnesses.size() > kMaxWitnesses)
      fail("its contains, oneOf and not ask for more than {} special members of one value", kMaxWitnesses);
    return (Witnesses{1} << witnesses.size()) - 1;
  }

  // `term_of` gives what a member must satisfy to be the witness of that index, or kNever if it cannot be.
  template <typename TermOf>
  Options options_of(std::string_view step, Demand value, std::size_t witnesses, TermOf term_of) {
    return path_.within(step, [&] {
      std::vector<std::pair<Demand, Witnesses>> demands;
      if (solver_.may_be_met(value)) demands.emplace_back(value, 0);
      for (std::size_t index = 0; index < witnesses; ++index) {
        for (std::size_t wider = demands.size(); wider-- > 0;) {
          const Demand narrower = solver_.narrowed(demands[wider].first, term_of(index));
          const Witnesses met = demands[wider].second | Witnesses{1} << index;
          if (narrower == demands[wider].first) {
            demands[wider].second = met;
          } else if (solver_.may_be_met(narrower)) {
            demands.emplace_back(narrower, met);
          }
        }
      }
      spend_work(sizeof(ObjectRule::Named) + step.size() + demands.size() * sizeof(Option));
      Options options;
      for (const auto& [demand, met] : demands) options.push_back({node_of(demand), met});
      return options;
    });
  }

  ArrayRule rule_of(const ArrayShape& shape) {
    if (shape.unique == false)
      fail("'uniqueItems' is not supported where 'not' or 'oneOf' would call for equal items");
    ArrayRule rule{
        .count = shape.count, .witnesses = every_witness(shape.witnesses), .unique = shape.unique == true};
    for (std::size_t place = 0; place < shape.items.size(); ++place) {
      rule.items.push_back(
          options_of(ValuePath::kItem, shape.items[place], shape.witnesses.size(), [&](std::size_t index) {
            const auto& atom = std::get<Items>(formulas_[shape.witnesses[index]]);
            return place >= atom.index ? ~atom.term : kNever;
          }));
    }
    return rule;
  }

  ObjectRule rule_of(ObjectShape shape) {
    ObjectRule rule{.count = shape.count, .witnesses = every_witness(shape.witnesses)};
    const auto witness = [&](std::size_t index) -> const Properties& {
      return std::get<Properties>(formulas_[shape.witnesses[index]]);
    };
    for (const Solver::Unlisted& names : solver_.unlisted(shape)) {
      if (const auto few = solver_.strings_of({names.names})->list(kMaxEnumeratedNames)) {
        for (const std::string& name : *few) solver_.entry(shape, formulas_.name(name));
        continue;
      }
      const auto term_of = [&](std::size_t index) {
        return names.can_witness[index] ? ~witness(index).term : kNever;
      };
      const bool is_mentioned = names.is_covered || !shape.describes_properties;
      schema_.has_unmentioned |= !is_mentioned;
      rule.unlisted.push_back({set_of({names.names}),
                               options_of(ValuePath::kUnlisted, names.value, shape.witnesses.size(), term_of),
                               is_mentioned});
    }
    std::map<Name, int> ranks;
    for (const Name name : shape.order) ranks.emplace(name, ranks.size());
    for (const ObjectShape::Entry& entry : shape.properties) {
      const std::string& name = formulas_.text_of(entry.name);
      const auto term_of = [&](std::size_t index) {
        return solver_.applies(witness(index), entry.name) ? ~witness(index).term : kNever;
      };
      ObjectRule::Member member{only_name(entry.name),
                                options_of(name, entry.value, shape.witnesses.size(), term_of)};
      rule.named.push_back(
          {std::move(member), name, entry.required, ranks.contains(entry.name) ? ranks[entry.name] : -1});
    }
    std::ranges::sort(rule.named, {}, &ObjectRule::Named::name);
    const auto index_of = [&](Name name) {
      return static_cast<int>(rule.find(formulas_.text_of(name)) - rule.named.data());
    };
    for (const Term atom : shape.dependencies) {
      spend_work(sizeof(int));
      const auto [name, needed] = std::get<Dependency>(formulas_[atom]);
      rule.named[index_of(name)].needs.push_back(index_of(needed));
    }
    return rule;
  }

  // A model that began such a name could not finish it.
  void drop_unwritable_names() {
    const ObjectStyle style = schema_.options.style;
    const auto drop_from = [&](ObjectRule& rule) {
      for (ObjectRule::Named& member : rule.named) {
        if (fits_in_tag(member.name, style)) continue;
        if (member.required) fail("the model's format of calls cannot write the name `{:.64}`", member.name);
        member.values.clear();
      }
    };
    if (style == ObjectStyle::MiniMaxM3Xml) {
      std::ranges::for_each(schema_.objects, drop_from);
    } else if (style != ObjectStyle::Braces) {
      for (const int rule : schema_.nodes[0].objects) drop_from(schema_.objects[rule]);
    }
  }

  // A node has values if it has a scalar, or a container whose required members have values. Each round finds
  // the containers that need one more level of nesting.
  void prune() {
    for (Schema::Node& node : schema_.nodes)
      node.depth = node.literals != 0 || !node.strings.empty() || !node.numbers.empty() ? 0 : kTooDeep;
    int depth = 1;
    const NodeFilter filter = [&](int node) { return schema_.nodes[node].depth < depth; };
    for (bool changed = true; depth <= kMaxDepth && std::exchange(changed, false); ++depth) {
      for (Schema::Node& node : schema_.nodes) {
        const auto measure = [&](auto& rule) {
          spend_work();
          if (rule.depth != kTooDeep) return;
          if (auto trial = rule; !trial.prune(filter)) return;
          rule.depth = depth;
          changed |= depth < node.depth;
          node.depth = std::min(node.depth, depth);
        };
        for (const int rule : node.arrays) measure(schema_.arrays[rule]);
        for (const int rule : node.objects) measure(schema_.objects[rule]);
      }
    }
    for (Schema::Node& node : schema_.nodes) {
      std::erase_if(node.arrays, [&](int rule) { return !schema_.arrays[rule].prune(filter); });
      std::erase_if(node.objects, [&](int rule) { return !schema_.objects[rule].prune(filter); });
    }
  }

  Formulas& formulas_;
  ValuePath& path_;
  Solver solver_;
  Schema& schema_;
  std::map<Demand, int> nodes_;
  std::set<std::shared_ptr<const StringSet>> string_sets_;
  std::map<Name, const StringSet*> name_sets_;
};

}  // namespace
}  // namespace schema

Schema Schema::compile(std::string_view text, const SchemaOptions& options) {
  Json document = parse_json(text, "the schema");
  const Dismantler dismantler(document);
  schema::Formulas formulas;
  schema::ValuePath path;
  Schema compiled{.options = options};
  try {
    schema::SchemaBuilder(formulas, path, compiled).build(read_schema(document, options, formulas, path));
  } catch (const Error& fault) {
    if (const std::string place = path.text(); !place.empty()) fail("property `{}`: {}", place, fault.what());
    throw;
  }
  return compiled;
}

std::size_t Schema::bytes() const {
  constexpr std::size_t kNumberSetBytes = 256;
  const auto of = [](const schema::Options& values) {
    return sizeof(schema::Options) + values.size() * sizeof(schema::Option);
  };
  std::size_t bytes = 0;
  for (const Node& node : nodes) bytes += sizeof(node) + node.numbers.size() * kNumberSetBytes;
  for (const schema::ArrayRule& rule : arrays) {
    for (const schema::Options& values : rule.items) bytes += sizeof(rule) + of(values);
  }
  for (const schema::ObjectRule& rule : objects) {
    bytes += sizeof(rule);
    for (const auto& member : rule.named)
      bytes += sizeof(member) + member.name.size() + member.needs.size() * sizeof(int) + of(member.values);
    for (const auto& member : rule.unlisted) bytes += sizeof(member) + of(member.values);
  }
  for (const auto& set : string_sets) bytes += set->bytes() + set->language().bytes();
  return bytes;
}

}  // namespace moesaic
