#include "text/schema/keywords.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace moesaic::schema {

const Json* keyword(const Json& schema, const char* name) {
  const auto found = schema.find(name);
  return found == schema.end() || found->is_null() ? nullptr : &*found;
}

void malformed(std::string_view name, std::string_view what) { fail("'{}' must be {}", name, what); }

const std::string& text_in(const Json& value, std::string_view name) {
  if (!value.is_string()) malformed(name, "a string");
  return value.get_ref<const std::string&>();
}

const Json::array_t& list_in(const Json& value, std::string_view name) {
  if (!value.is_array()) malformed(name, "a list");
  return value.get_ref<const Json::array_t&>();
}

// PHP writes an empty object as an empty list.
const Json::object_t& table_in(const Json& schema, const char* name) {
  static const Json::object_t kEmpty;
  const Json* const table = keyword(schema, name);
  if (table == nullptr || table->empty()) return kEmpty;
  if (!table->is_object()) malformed(name, "an object");
  return table->get_ref<const Json::object_t&>();
}

std::string number_in(const Json& value, std::string_view name) {
  if (!value.is_number()) malformed(name, "a number");
  return value.dump();
}

std::optional<std::int64_t> count_in(const Json& schema, const char* name) {
  const Json* const value = keyword(schema, name);
  if (value == nullptr) return std::nullopt;
  const double count = value->is_number() ? value->get<double>() : -1;
  if (count < 0 || count != std::floor(count)) malformed(name, "a whole number, 0 or more");
  return static_cast<std::int64_t>(std::min(count, 1e15));
}

}  // namespace moesaic::schema
