#include "server/field.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/memory/memory_budget.h"
#include "core/text.h"
#include "generate/limits.h"
#include "server/api_error.h"

namespace moesaic {
namespace {

struct ParsedJson {
  MemoryLease memory;
  Json value;
  Dismantler dismantler{value};
};

std::optional<double> as_number(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return parse_whole<double>(value.get_ref<const std::string&>());
  return std::nullopt;
}

std::optional<int> as_integer(const Json& value, int min, int max) {
  const auto number = as_number(value);
  if (number && *number >= min && *number <= max && *number == std::trunc(*number)) {
    return static_cast<int>(*number);
  }
  return std::nullopt;
}

std::optional<bool> as_boolean(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (const auto bit = as_integer(value, 0, 1)) return *bit == 1;
  if (value.is_string()) {
    for (const char* word : {"true", "yes", "on"}) {
      if (strcasecmp(value.get_ref<const std::string&>().c_str(), word) == 0) return true;
    }
    for (const char* word : {"false", "no", "off"}) {
      if (strcasecmp(value.get_ref<const std::string&>().c_str(), word) == 0) return false;
    }
  }
  return std::nullopt;
}

std::optional<std::uint64_t> as_bits(const Json& value) {
  if (value.is_number_integer()) return value.get<std::uint64_t>();
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (const auto negative = parse_whole<std::int64_t>(text)) return *negative;
    if (const auto positive = parse_whole<std::uint64_t>(text)) return *positive;
  }
  const auto number = as_number(value);
  if (number && std::abs(*number) <= 0x1p53 && *number == std::trunc(*number)) {
    return static_cast<std::int64_t>(*number);
  }
  return std::nullopt;
}

}  // namespace

Field Field::parse(std::string_view text, std::string_view origin) {
  try {
    const JsonFootprint footprint = json_footprint(text, origin);
    const auto root = std::make_shared<ParsedJson>();
    root->memory.add(footprint.value_bytes + footprint.parser_bytes);
    root->value = parse_json(text, origin);
    root->memory.remove(footprint.parser_bytes);
    if (!root->value.is_object()) fail("{} must be a JSON object", origin);
    return Field({root, &root->value}, "", footprint.value_bytes);
  } catch (const Error& fault) {
    throw ApiError(400, fault.what());
  }
}

Field::operator bool() const { return !value_->is_null(); }

bool Field::is_boolean() const { return value_->is_boolean(); }

bool Field::is_string() const { return value_->is_string(); }

bool Field::is_array() const { return value_->is_array(); }

Field Field::child(const Json* value, std::string path) const {
  static const Json absent;
  return Field(std::shared_ptr<const Json>(value_, value ? value : &absent), std::move(path), root_bytes_);
}

Field Field::operator[](std::string_view key) const {
  if (*this && !value_->is_object()) reject("must be an object");
  const auto found = value_->find(std::string(key));
  return child(found == value_->end() ? nullptr : &*found,
               path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key));
}

std::vector<std::string> Field::keys() const {
  if (*this && !value_->is_object()) reject("must be an object");
  std::vector<std::string> keys;
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    if (entry.key().size() > limits::kKeyBytes)
      reject(fmt::format("has a key of over {} bytes", limits::kKeyBytes));
    keys.push_back(entry.key());
  }
  return keys;
}

Field Field::at(std::size_t index) const {
  return child(index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index));
}

std::size_t Field::size() const {
  if (*this && !is_array()) reject("must be an array");
  return value_->size();
}

std::optional<bool> Field::boolean() const {
  const auto value = as_boolean(*value_);
  if (*this && !value) reject("must be true or false");
  return value;
}

std::optional<int> Field::integer(int min, int max) const {
  const auto value = as_integer(*value_, min, max);
  if (*this && !value) reject(fmt::format("must be an integer from {} to {}", min, max));
  return value;
}

std::optional<std::uint64_t> Field::bits() const {
  const auto value = as_bits(*value_);
  if (*this && !value) reject("must be a 64-bit integer");
  return value;
}

std::optional<double> Field::number(double min, double max) const {
  const auto value = as_number(*value_);
  if (*this && !(value && *value >= min && *value <= max)) {
    if (min <= std::numeric_limits<float>::lowest()) reject("must be a finite number");
    reject(max < std::numeric_limits<float>::max()
               ? fmt::format("must be a number from {:g} to {:g}", min, max)
               : fmt::format("must be a finite number of at least {:g}", min));
  }
  return value;
}

std::optional<std::string> Field::string() const {
  if (!*this) return std::nullopt;
  if (!is_string()) reject("must be a string");
  return value_->get_ref<const std::string&>();
}

std::vector<TokenId> Field::token_ids(int vocabulary_size) const {
  std::vector<TokenId> ids(size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto id = as_integer((*value_)[i], 0, vocabulary_size - 1);
    if (!id) at(i).reject(fmt::format("must be a token id in the vocabulary, 0 to {}", vocabulary_size - 1));
    ids[i] = *id;
  }
  return ids;
}

bool Field::is_one_of(std::string_view json_array) const {
  const Json candidates = parse_json(json_array, path_);
  return std::any_of(candidates.begin(), candidates.end(), [this](const Json& candidate) {
    if (candidate.is_number()) return as_number(*value_) == as_number(candidate);
    if (candidate.is_boolean()) return as_boolean(*value_) == as_boolean(candidate);
    return *value_ == candidate;
  });
}

std::string Field::text() const { return value_->dump(); }

const Field& Field::required() const {
  if (!*this) reject("is required");
  return *this;
}

void Field::reject(std::string_view problem) const {
  throw ApiError(400, fmt::format("`{}` {}", path_, problem), top_level_field(path_));
}

}  // namespace moesaic
