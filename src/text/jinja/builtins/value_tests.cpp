#include "text/jinja/builtins/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

// This file has the tests that may follow `is`.
namespace moesaic::jinja {
namespace {

template <Kind kind>
Value is_kind(const Value& value) {
  return value.is(kind);
}

template <bool (*relation)(const Value&, const Value&)>
Value related(const Value& value, const Arguments& arguments) {
  return relation(value, arguments.bind({{"other"}})[0]);
}

bool divisible(const Value& a, const Value& b) { return equal(modulo(a, b), 0); }

bool same(const Value& a, const Value& b) {
  return a.kind() == b.kind() && (a.is_string() || a.shares_storage_with(b)) && equal(a, b);
}

// Undefined has every special method, if only to raise an error.
Value callable(const Value& v) { return v.is(Kind::Undefined) || (v.object() && v.object()->is_callable()); }
Value sequence(const Value& v) { return v.is(Kind::Undefined) || v.is_indexable() || v.is(Kind::Dict); }

constexpr Builtin kTests[] = {
    {"boolean", is_kind<Kind::Bool>},
    {"callable", callable},
    {"defined", [](const Value& v) -> Value { return !v.is(Kind::Undefined); }},
    {"divisibleby", related<divisible>},
    {"escaped", is_kind<Kind::Markup>},
    {"even", [](const Value& v) -> Value { return divisible(v, 2); }},
    {"false", [](const Value& v) -> Value { return same(v, false); }},
    {"filter", [](const Value& v) -> Value { return v.is_string() && find_filter(v.text()); }},
    {"float", is_kind<Kind::Float>},
    {"in", related<is_in>},
    {"integer", is_kind<Kind::Int>},
    {"iterable", [](const Value& v) -> Value { return v.is_iterable(); }},
    {"lower", [](const Value& v) -> Value { return has_only_case(stringify(v).text(), is_lower); }},
    {"mapping", is_kind<Kind::Dict>},
    {"none", is_kind<Kind::None>},
    {"number", [](const Value& v) -> Value { return v.is_number(); }},
    {"odd", [](const Value& v) -> Value { return equal(modulo(v, 2), 1); }},
    {"sameas", related<same>},
    {"sequence", sequence},
    {"string", [](const Value& v) -> Value { return v.is_string(); }},
    {"test", [](const Value& v) -> Value { return v.is_string() && find_test(v.text()); }},
    {"true", [](const Value& v) -> Value { return same(v, true); }},
    {"undefined", is_kind<Kind::Undefined>},
    {"upper", [](const Value& v) -> Value { return has_only_case(stringify(v).text(), is_upper); }},

    {"==", related<equal>},
    {"eq", related<equal>},
    {"equalto", related<equal>},
    {"!=", related<not_equal>},
    {"ne", related<not_equal>},
    {"<", related<less>},
    {"lt", related<less>},
    {"lessthan", related<less>},
    {"<=", related<less_or_equal>},
    {"le", related<less_or_equal>},
    {">", related<greater>},
    {"gt", related<greater>},
    {"greaterthan", related<greater>},
    {">=", related<greater_or_equal>},
    {"ge", related<greater_or_equal>},
};

}  // namespace

std::span<const Builtin> value_tests() { return kTests; }

}  // namespace moesaic::jinja
