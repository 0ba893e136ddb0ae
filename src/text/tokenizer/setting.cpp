#include "text/tokenizer/setting.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/utf8.h"

namespace moesaic {

Setting::Setting(std::shared_ptr<const SortedJson> root, std::string file)
    : root_(std::move(root)), value_(root_.get()), file_(std::move(file)) {}

Setting Setting::read_optional(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return {nullptr, path.string()};
  return {std::make_shared<SortedJson>(read_sorted_json(path)), path.string()};
}

Setting Setting::child(const SortedJson* value, std::string key) const {
  Setting result(root_, file_);
  result.value_ = value && !value->is_null() ? value : nullptr;
  result.key_ = std::move(key);
  return result;
}

bool Setting::is_text() const { return value_ && value_->is_string(); }

bool Setting::is_list() const { return value_ && value_->is_array(); }

Setting Setting::operator[](std::string_view key) const {
  std::string path = key_.empty() ? std::string(key) : fmt::format("{}.{}", key_, key);
  if (!value_) return child(nullptr, std::move(path));
  if (!value_->is_object()) refuse("expected an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? nullptr : &*found, std::move(path));
}

std::vector<Setting> Setting::items() const {
  if (!value_) return {};
  if (!is_list()) refuse("expected a list");
  std::vector<Setting> result;
  for (const SortedJson& item : *value_)
    result.push_back(child(&item, fmt::format("{}[{}]", key_, result.size())));
  return result;
}

std::vector<std::pair<std::string, Setting>> Setting::members() const {
  if (!value_) return {};
  if (!value_->is_object()) refuse("expected an object");
  std::vector<std::pair<std::string, Setting>> result;
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    result.emplace_back(member.key(), (*this)[member.key()]);
  }
  return result;
}

std::vector<Setting> Setting::steps(std::string_view list_key) const {
  if (!value_) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Setting> result;
  for (const Setting& item : (*this)[list_key].items()) {
    for (Setting& step : item.steps(list_key)) result.push_back(std::move(step));
  }
  return result;
}

const std::string& Setting::text() const {
  if (!is_text()) refuse("expected a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Setting::character() const {
  if (text().empty() || utf8::first(text()).size != text().size()) refuse("expected one character");
  return text();
}

bool Setting::flag_or(bool fallback) const {
  if (!value_) return fallback;
  if (!value_->is_boolean()) refuse("expected true or false");
  return value_->get<bool>();
}

double Setting::number_or(double fallback) const {
  if (!value_) return fallback;
  if (!value_->is_number()) refuse("expected a number");
  return value_->get<double>();
}

TokenId Setting::token_id() const {
  if (!value_ || !value_->is_number_unsigned() || value_->get<std::uint64_t>() > kMaxTokenId) {
    refuse(fmt::format("expected a token id from 0 to {}", kMaxTokenId));
  }
  return value_->get<TokenId>();
}

std::string Setting::where() const { return key_.empty() ? file_ : fmt::format("{}: {}", file_, key_); }

void Setting::refuse(std::string_view reason) const { fail("{}: {}", where(), reason); }

void Setting::unsupported() const { refuse(fmt::format("{:?} is not supported", text())); }

}  // namespace moesaic
