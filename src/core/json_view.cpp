#include "core/json_view.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/memory/memory_budget.h"
#include "core/text.h"

namespace moesaic {
namespace {

enum class Typing { Lax, Strict };

// A client chooses the keys that keys() returns, and they end up in paths and messages.
constexpr std::size_t kMaxLaxKeyBytes = 1024;

std::optional<double> as_number(const Json& value, Typing typing) {
  if (value.is_number()) return value.get<double>();
  if (typing == Typing::Strict || !value.is_string()) return std::nullopt;
  return parse_whole<double>(value.get_ref<const std::string&>());
}

std::optional<int> as_integer(const Json& value, int min, int max, Typing typing) {
  const auto number = as_number(value, typing);
  if (number && *number >= min && *number <= max && *number == std::trunc(*number)) {
    return static_cast<int>(*number);
  }
  return std::nullopt;
}

std::optional<bool> as_boolean(const Json& value, Typing typing) {
  if (value.is_boolean()) return value.get<bool>();
  if (typing == Typing::Strict) return std::nullopt;
  if (const auto bit = as_integer(value, 0, 1, typing)) return *bit == 1;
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

std::optional<std::uint64_t> as_bits(const Json& value, Typing typing) {
  if (value.is_number_integer()) return value.get<std::uint64_t>();
  if (value.is_string() && typing == Typing::Lax) {
    const auto& text = value.get_ref<const std::string&>();
    if (const auto negative = parse_whole<std::int64_t>(text)) return *negative;
    if (const auto positive = parse_whole<std::uint64_t>(text)) return *positive;
  }
  const auto number = as_number(value, typing);
  if (number && std::abs(*number) <= 0x1p53 && *number == std::trunc(*number)) {
    return static_cast<std::int64_t>(*number);
  }
  return std::nullopt;
}

}  // namespace

std::string top_level_field(std::string_view path) {
  return std::string(path.substr(0, path.find_first_of(".[")));
}

struct JsonView::Document {
  Document(Typing rules, std::string name) : typing(rules), origin(std::move(name)) {}

  Typing typing;
  std::string origin;
  std::size_t bytes = 0;
  MemoryLease memory;
  Json root;
  Dismantler dismantler{root};
};

JsonView::JsonView(std::shared_ptr<const Document> document, const Json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {
  static const Json absent;
  if (value_ == nullptr) value_ = &absent;
}

JsonView JsonView::parse(std::string_view text, std::string_view origin) {
  const JsonFootprint footprint = json_footprint(text, origin);
  const auto document = std::make_shared<Document>(Typing::Lax, std::string(origin));
  document->bytes = footprint.value_bytes;
  document->memory.add(footprint.value_bytes + footprint.parser_bytes);
  document->root = parse_json(text, origin);
  document->memory.remove(footprint.parser_bytes);
  if (!document->root.is_object()) fail("{} must be a JSON object", origin);
  return {document, &document->root, ""};
}

JsonView JsonView::read(const std::filesystem::path& file) {
  return strict(read_sorted_json(file), file.string());
}

JsonView JsonView::strict(const SortedJson& root, std::string origin) {
  if (!root.is_object()) fail("{}: expected a JSON object", origin);
  const auto document = std::make_shared<Document>(Typing::Strict, std::move(origin));
  document->root = Json(root);  // The copy keeps the keys in sorted order, on which find() relies.
  return {document, &document->root, ""};
}

JsonView::operator bool() const { return !value_->is_null(); }

bool JsonView::is_boolean() const { return value_->is_boolean(); }

bool JsonView::is_string() const { return value_->is_string(); }

bool JsonView::is_array() const { return value_->is_array(); }

bool JsonView::is_object() const { return value_->is_object(); }

const Json* JsonView::find(std::string_view key) const {
  if (!*this) return nullptr;
  if (!is_object()) reject_type("an object");
  const auto& members = value_->get_ref<const Json::object_t&>();
  const auto key_of = [](const auto& member) -> std::string_view { return member.first; };
  const auto found = document_->typing == Typing::Strict ? std::ranges::lower_bound(members, key, {}, key_of)
                                                         : std::ranges::find(members, key, key_of);
  return found != members.end() && found->first == key ? &found->second : nullptr;
}

JsonView JsonView::operator[](std::string_view key) const {
  return {document_, find(key), path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

std::vector<std::string> JsonView::keys() const {
  if (!*this) return {};
  if (!is_object()) reject_type("an object");
  std::vector<std::string> keys;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    if (document_->typing == Typing::Lax && key.size() > kMaxLaxKeyBytes) {
      reject(fmt::format("has a key of over {} bytes", kMaxLaxKeyBytes));
    }
    keys.push_back(key);
  }
  return keys;
}

JsonView JsonView::at(std::size_t index) const {
  return {document_, index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

std::size_t JsonView::size() const {
  if (*this && !is_array()) reject_type("an array");
  return value_->size();
}

std::vector<JsonView> JsonView::items() const {
  std::vector<JsonView> items;
  for (std::size_t index = 0; index < size(); ++index) items.push_back(at(index));
  return items;
}

std::optional<bool> JsonView::boolean() const {
  const auto value = as_boolean(*value_, document_->typing);
  if (*this && !value) reject_type("true or false");
  return value;
}

std::optional<int> JsonView::integer(int min, int max) const {
  const auto value = as_integer(*value_, min, max, document_->typing);
  if (*this && !value) {
    const bool takes_any = document_->typing == Typing::Strict && min == -std::numeric_limits<int>::max();
    reject_type(takes_any ? "a 32-bit integer" : fmt::format("an integer from {} to {}", min, max));
  }
  return value;
}

std::optional<std::uint64_t> JsonView::bits() const {
  const auto value = as_bits(*value_, document_->typing);
  if (*this && !value) reject_type("a 64-bit integer");
  return value;
}

std::optional<double> JsonView::number(double min, double max) const {
  const auto value = as_number(*value_, document_->typing);
  if (*this && !(value && *value >= min && *value <= max)) {
    if (min <= std::numeric_limits<float>::lowest()) reject_type("a finite number");
    reject_type(max < std::numeric_limits<float>::max()
                    ? fmt::format("a number from {:g} to {:g}", min, max)
                    : fmt::format("a finite number of at least {:g}", min));
  }
  return value;
}

std::optional<std::string> JsonView::string() const {
  return *this ? std::optional(required_string()) : std::nullopt;
}

const std::string& JsonView::required_string() const {
  if (!required().is_string()) reject_type("a string");
  return value_->get_ref<const std::string&>();
}

std::vector<TokenId> JsonView::token_ids(int vocabulary_size) const {
  std::vector<TokenId> ids(size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto id = as_integer((*value_)[i], 0, vocabulary_size - 1, document_->typing);
    if (!id) at(i).reject_type(fmt::format("a token id in the vocabulary, 0 to {}", vocabulary_size - 1));
    ids[i] = *id;
  }
  return ids;
}

bool JsonView::is_one_of(std::string_view json_array) const {
  const Json candidates = parse_json(json_array, path_);
  const Typing typing = document_->typing;
  return std::any_of(candidates.begin(), candidates.end(), [&](const Json& candidate) {
    if (candidate.is_number()) return as_number(*value_, typing) == as_number(candidate, typing);
    if (candidate.is_boolean()) return as_boolean(*value_, typing) == as_boolean(candidate, typing);
    return *value_ == candidate;
  });
}

std::string JsonView::text() const { return value_->dump(); }

std::size_t JsonView::root_bytes() const { return document_->bytes; }

std::string JsonView::where() const {
  return path_.empty() ? document_->origin : fmt::format("{}: {}", document_->origin, path_);
}

const JsonView& JsonView::required() const {
  if (*this) return *this;
  if (document_->typing == Typing::Lax) reject("is required");
  throw JsonError(where() + " is missing", path_);
}

void JsonView::reject(std::string_view problem) const {
  if (document_->typing == Typing::Lax) throw JsonError(fmt::format("`{}` {}", path_, problem), path_);
  throw JsonError(fmt::format("{} is {:.120}: {}", where(), *this ? text() : "absent", problem), path_);
}

void JsonView::reject_type(std::string_view expected) const {
  reject(fmt::format("{} {}", document_->typing == Typing::Lax ? "must be" : "expected", expected));
}

}  // namespace moesaic
