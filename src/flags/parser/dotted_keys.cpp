#include "flags/parser/dotted_keys.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/utf8.h"
#include "flags/parser/flag.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

Json read_value(const std::string& text) {
  if (Json::accept(text)) return parse_json(text, "the value");
  if (const auto size = read_size(text)) return *size;
  return text;
}

void merge(Json& target, Json update) {
  if (target.is_object() && update.is_object()) {
    for (const auto& [key, value] : update.items()) merge(target[key], std::move(value));
  } else if (target.is_array() && update.is_array()) {
    target.insert(target.end(), update.begin(), update.end());
  } else {
    target = std::move(update);
  }
}

Json nest(const DottedKey& key) {
  if (!utf8::is_valid(key.path) || !utf8::is_valid(key.value)) fail("a dotted key or its value is not UTF-8");
  std::string_view path = key.path;
  const bool appends = path.ends_with('+');
  if (appends) path.remove_suffix(1);
  std::vector<std::string> steps = split(path, '.');
  if (std::ssize(steps) > kMaxJsonDepth) fail("a dotted key is nested more than {} deep", kMaxJsonDepth);
  if (std::ranges::count(steps, "") > 0) fail("the dotted key '{}' has an empty part", key.path);

  Json root;
  Json* place = &root;
  for (const std::string& step : steps) place = &(*place)[step];
  *place = appends ? Json(split(key.value, ',')) : read_value(key.value);
  return root;
}

}  // namespace

std::string merge_dotted_keys(const std::vector<DottedKey>& keys, std::string_view base) {
  Json merged = parse_json(base, "the value");
  for (const DottedKey& key : keys) merge(merged, nest(key));
  return merged.dump();
}

}  // namespace moesaic
