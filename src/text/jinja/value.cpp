#include "text/jinja/value.h"

#include <algorithm>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/dict.h"

namespace moesaic::jinja {
namespace {

// This covers a shared pointer's control block, the fields of a Storage and the allocator's own headers.
constexpr std::size_t kStorageBytes = 128;

int checked_nesting(int nesting) {
  if (nesting > kMaxValueNesting) fail("lists and dicts exceeded the limit of {} levels", kMaxValueNesting);
  return nesting;
}

}  // namespace

struct Value::Storage {
  Reservation memory;
  int nesting = 0;
  // If true, extended() may append in place, within the capacity and after all existing windows. A literal is
  // never growable, because renders on other threads share it.
  bool growable = false;
};

struct Value::TextStorage : Storage {
  explicit TextStorage(std::string content) : text(std::move(content)) {
    memory.add(kStorageBytes + text.capacity());
  }
  std::string text;
};

struct Value::ArrayStorage : Storage {
  std::vector<Value> items;
  std::size_t consumed = 0;  // A generator has yielded this many items.
};

struct Value::DictStorage : Storage {
  Dict dict;
};

Value::Value(std::string text) {
  check_string_size(text.size());
  spend_on_text(text.size());
  *this = literal(std::move(text));
}

Value::Value(Dict dict) : kind_(Kind::Dict) {
  auto storage = std::make_shared<DictStorage>();
  int deepest = 0;
  for (const auto& [key, value] : dict) deepest = std::max({deepest, key.nesting(), value.nesting()});
  storage->nesting = checked_nesting(deepest + 1);
  storage->memory.add(kStorageBytes + dict.size() * Dict::kBytesPerEntry);
  storage->dict = std::move(dict);
  storage_ = std::move(storage);
}

Value Value::undefined(std::string reason) { return Value(std::move(reason)).as(Kind::Undefined); }

Value Value::literal(std::string text) {
  Value value;
  value.kind_ = Kind::String;
  value.window_ = {0, static_cast<std::uint32_t>(text.size()), static_cast<std::uint32_t>(utf8::count(text))};
  value.storage_ = std::make_shared<TextStorage>(std::move(text));
  return value;
}

Value Value::array(Kind kind, std::vector<Value> items) {
  check_list_size(items.size());
  spend_steps(items.size());
  auto storage = std::make_shared<ArrayStorage>();
  int deepest = 0;
  for (const Value& item : items) deepest = std::max(deepest, item.nesting());
  storage->nesting = checked_nesting(deepest + 1);
  storage->memory.add(kStorageBytes + items.capacity() * sizeof(Value));
  Value value;
  value.kind_ = kind;
  value.window_ = {0, static_cast<std::uint32_t>(items.size()), 0};
  storage->items = std::move(items);
  value.storage_ = std::move(storage);
  return value;
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {
      "Undefined", "NoneType", "bool",  "int",       "float",       "str",        "Markup",    "list",
      "tuple",     "tuple",    "range", "dict_keys", "dict_values", "dict_items", "generator", "dict"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Kind::Object));
  return is(Kind::Object) ? object_->type_name() : kNames[static_cast<std::size_t>(kind_)];
}

Integer Value::integer() const {
  if (!is_integer()) fail_expecting("an integer");
  return integer_;
}

std::int64_t Value::index() const {
  constexpr Integer kFar = Integer{1} << 60;
  return static_cast<std::int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::number() const {
  if (!is_number()) fail_expecting("a number");
  return is(Kind::Float) ? float_ : static_cast<double>(integer_);
}

std::string_view Value::text() const {
  if (!is_string()) fail_expecting("a string");
  return {static_cast<const TextStorage&>(*storage_).text.data() + window_.offset, window_.size};
}

std::span<const Value> Value::items() const {
  if (!is_array()) fail_expecting("a list");
  return {static_cast<const ArrayStorage&>(*storage_).items.data() + window_.offset, window_.size};
}

const Dict& Value::dict() const {
  if (!is(Kind::Dict)) fail_expecting("a dict");
  return static_cast<const DictStorage&>(*storage_).dict;
}

void Value::require_defined() const {
  if (is(Kind::Undefined)) fail("{}", as(Kind::String).text());
}

void Value::fail_expecting(std::string_view wanted) const {
  require_defined();
  fail("expected {}, not '{}'", wanted, type_name());
}

int Value::nesting() const { return storage_ ? storage_->nesting : 0; }

bool Value::truthy() const {
  if (is(Kind::None)) return false;
  if (is_number()) return number() != 0;
  return is(Kind::Generator) || is(Kind::Object) || length() != 0;
}

std::size_t Value::length() const {
  if (is_string()) return window_.code_points;
  if (is_array() && !is(Kind::Generator)) return window_.size;
  if (is(Kind::Dict)) return dict().size();
  if (is(Kind::Undefined)) return 0;
  fail("object of type '{}' has no len()", type_name());
}

Items Value::iterate(std::size_t limit) const {
  if (!is_iterable()) fail("'{}' object is not iterable", type_name());
  if (is(Kind::Generator)) {
    std::size_t& consumed = static_cast<ArrayStorage&>(*storage_).consumed;
    const Value taken = subarray(consumed, std::min(limit, window_.size - consumed));
    consumed += taken.window_.size;
    return Items(taken);
  }
  if (is_array()) return Items(*this);

  const std::size_t count = std::min(limit, length());
  check_list_size(count);
  std::vector<Value> parts;
  parts.reserve(count);
  if (is_string()) {
    for (std::string_view rest = text(); parts.size() < count;) {
      const char* start = rest.data();
      utf8::pop_front(rest);
      parts.push_back(substring({start, rest.data()}).as(Kind::String));
    }
  } else {
    while (parts.size() < count) parts.push_back(dict().begin()[parts.size()].key);
  }
  return Items(list(std::move(parts)));
}

Items Value::unpack(std::size_t count) const {
  Items parts = iterate();
  if (parts.size() != count) fail("expected {} values to unpack, got {}", count, parts.size());
  return parts;
}

Value Value::as(Kind kind) const {
  Value value = *this;
  value.kind_ = kind;
  return value;
}

Value Value::substring(std::string_view part) const {
  const bool ascii = window_.code_points == window_.size;
  spend_on_text(ascii ? 0 : part.size());
  Value value = *this;
  value.window_ = {static_cast<std::uint32_t>(window_.offset + (part.data() - text().data())),
                   static_cast<std::uint32_t>(part.size()),
                   static_cast<std::uint32_t>(ascii ? part.size() : utf8::count(part))};
  return value;
}

Value Value::subarray(std::size_t first, std::size_t count) const {
  Value value = *this;
  value.window_ = {static_cast<std::uint32_t>(window_.offset + first), static_cast<std::uint32_t>(count), 0};
  return value;
}

Value Value::extended(const Value& tail) const {
  return is_string() ? extended_text(tail) : extended_array(tail);
}

Value Value::extended_text(const Value& tail) const {
  const std::size_t size = window_.size + tail.text().size();
  check_string_size(size);
  spend_steps(tail.text().size() / kCopiedBytesPerStep);
  Value value = *this;
  const std::string& held = static_cast<TextStorage&>(*storage_).text;
  if (!storage_->growable || window_.offset + window_.size != held.size() ||
      window_.offset + size > held.capacity()) {
    spend_steps(window_.size / kCopiedBytesPerStep);
    std::string roomy;
    roomy.reserve(size + size / 2);
    roomy = text();
    value.storage_ = std::make_shared<TextStorage>(std::move(roomy));
    value.storage_->growable = true;
    value.window_.offset = 0;
  }
  static_cast<TextStorage&>(*value.storage_).text += tail.text();
  value.window_.size += tail.window_.size;
  value.window_.code_points += tail.window_.code_points;
  return value;
}

Value Value::extended_array(const Value& tail) const {
  const std::size_t size = window_.size + tail.items().size();
  check_list_size(size);
  spend_steps(tail.items().size());
  Value value = *this;
  const std::vector<Value>& held = static_cast<ArrayStorage&>(*storage_).items;
  // A tail that is nested deeper might hold this very storage, which would then own itself.
  if (!storage_->growable || window_.offset + window_.size != held.size() ||
      window_.offset + size > held.capacity() || tail.nesting() > nesting()) {
    std::vector<Value> roomy;
    roomy.reserve(size + size / 2);
    roomy.assign(items().begin(), items().end());
    value = array(kind_, std::move(roomy));
    value.storage_->growable = true;
    value.storage_->nesting = std::max(value.nesting(), tail.nesting());
  }
  for (const Value& item : tail.items()) static_cast<ArrayStorage&>(*value.storage_).items.push_back(item);
  value.window_.size += tail.window_.size;
  return value;
}

std::string Object::repr() const { return fmt::format("<{}>", type_name()); }

Value Object::call(const Arguments&) { fail("'{}' object is not callable", type_name()); }

TextBuilder& TextBuilder::operator<<(std::string_view text) {
  check_string_size(text_.size() + text.size());
  spend_on_text(text.size());
  memory_.add(text.size());
  text_ += text;
  return *this;
}

void TextBuilder::repeat(std::string_view text, std::int64_t count) {
  if (text.empty() || count <= 0) return;
  check_string_size(count);  // This check comes first, so that the product cannot overflow.
  const std::size_t bytes = text.size() * count;
  check_string_size(text_.size() + bytes);
  spend_on_text(bytes);
  memory_.add(bytes);
  const std::size_t start = text_.size();
  text_ += text;
  for (std::size_t done = text.size(); done < bytes; done *= 2)
    text_.append(text_, start, std::min(done, bytes - done));
}

}  // namespace moesaic::jinja
