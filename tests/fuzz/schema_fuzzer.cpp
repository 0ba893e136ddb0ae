#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/threads/work_guard.h"
#include "fuzz/fuzzing.h"
#include "text/schema/matching/value_matcher.h"

// The input is a JSON schema, and then a text in each notation. What the matcher calls a whole JSON value
// must parse.
void moesaic::fuzz(std::string_view input) {
  const std::string_view source = take_section(input);
  const WorkGuard guard(std::chrono::seconds(2), 64 << 20);
  Schema schema = Schema::compile(source, {});
  using enum ObjectStyle;
  for (const ObjectStyle style : {Braces, QwenXml, MiniMaxXml, GlmXml}) {
    schema.options.style = style;
    ValueMatcher matcher(schema);
    if (!std::ranges::all_of(input, [&](char byte) { return matcher.push(byte); })) continue;
    if (matcher.is_complete() && style == Braces) require(SortedJson::accept(input));
  }
}
