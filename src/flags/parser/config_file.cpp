#include "flags/parser/configure.h"

#include <strings.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "core/error.h"
#include "core/io/files.h"
#include "core/json.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20;

// This follows PyYAML, which unlike yaml-cpp takes y and n for text.
std::optional<bool> as_boolean(const YAML::Node& node) {
  bool value = false;
  if (node.IsScalar() && node.Scalar().size() > 1 && YAML::convert<bool>::decode(node, value)) return value;
  return std::nullopt;
}

template <typename Number>
std::optional<Number> as_number(std::string text) {
  if (text.starts_with('_')) return std::nullopt;
  std::erase(text, '_');  // as in 1_000_000
  const std::optional<Number> number = parse_whole<Number>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

const std::string& text_of(const YAML::Node& node) {
  if (!node.IsScalar()) fail("expected a single value");
  if (!utf8::is_valid(node.Scalar())) fail("the text is not UTF-8");
  return node.Scalar();
}

// Writes out a file's values. Aliases can make those endless, or far larger than the file.
class ValueReader {
 public:
  std::string text(const YAML::Node& node) {
    return node.IsScalar() ? spend_on(text_of(node)) : json(node, 0).dump();
  }

 private:
  const std::string& spend_on(const std::string& text) {
    bytes_ += text.size() + 1;
    if (bytes_ > kMaxFileBytes) fail("with aliases written out, the values are over {} bytes", kMaxFileBytes);
    return text;
  }

  Json scalar(const YAML::Node& node) {
    const std::string& text = spend_on(text_of(node));
    if (node.Tag() != "?") return text;  // The scalar is quoted.
    if (const auto boolean = as_boolean(node)) return *boolean;
    if (const auto integer = as_number<std::int64_t>(text)) return *integer;
    if (const auto number = as_number<double>(text)) return *number;
    return text;
  }

  Json json(const YAML::Node& node, int depth) {
    if (depth > kMaxJsonDepth) fail("the value is nested more than {} deep", kMaxJsonDepth);
    if (node.IsScalar()) return scalar(node);
    spend_on("");
    if (node.IsNull()) return nullptr;
    Json result = node.IsMap() ? Json::object() : Json::array();
    for (const auto& entry : node) {
      if (node.IsSequence()) {
        result.push_back(json(entry, depth + 1));
      } else if (const std::string& key = spend_on(text_of(entry.first)); key == "<<") {
        fail("merge keys (<<) are not supported");
      } else {
        result[key] = json(entry.second, depth + 1);
      }
    }
    return result;
  }

  std::size_t bytes_ = 0;
};

// Returns no values if the entry asks for nothing.
std::vector<std::string> values_of(const FlagUse& use, const YAML::Node& node, ValueReader& reader) {
  const Flag::Form form = use.flag->form;
  if (use.flag->empty_counts && !node.IsScalar() && node.size() == 0) return {""};
  if (node.IsNull()) return {};
  if (!use.flag->takes_value()) {
    const auto on = as_boolean(node);
    if (!on) fail("expected true or false");
    if (!*on && form != Flag::Form::Toggle) return {};
    return {*on != use.negated ? "true" : "false"};
  }
  if (form == Flag::Form::JsonText) return {reader.text(node)};
  if (node.IsSequence() && (form == Flag::Form::List || form == Flag::Form::Repeated || node.size() == 1)) {
    std::vector<std::string> values;
    for (const auto& item : node)
      values.push_back(use.flag->empty_counts && item.IsNull() ? "" : reader.text(item));
    return values;
  }
  if (!node.IsScalar() && form != Flag::Form::List) fail("expected a single value");
  return {reader.text(node)};
}

// At a stray comma outside any list, yaml-cpp finds empty documents without end.
void refuse_endless_documents(const std::string& text) {
  struct Skipper final : YAML::EventHandler {
    using Place = const YAML::Mark&;
    using Text = const std::string&;
    void OnDocumentStart(Place place) override {
      if (std::exchange(last_start, place.pos) == place.pos)
        throw YAML::ParserException(place, "a stray comma");
    }
    void OnDocumentEnd() override {}
    void OnNull(Place, YAML::anchor_t) override {}
    void OnAlias(Place, YAML::anchor_t) override {}
    void OnScalar(Place, Text, YAML::anchor_t, Text) override {}
    void OnSequenceStart(Place, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(Place, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
    void OnMapEnd() override {}

    int last_start = -1;
  } skipper;
  std::istringstream stream(text);
  for (YAML::Parser parser(stream); parser.HandleNextDocument(skipper);) continue;
}

YAML::Node load(const std::filesystem::path& path) {
  const std::string text =
      read_text_file(path, {.max_bytes = kMaxFileBytes, .allows_utf16 = true, .checks_utf8 = false});
  try {
    refuse_endless_documents(text);
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) fail("{}: there is more than one YAML document", path.string());
    if (documents.empty()) return {};
    if (!documents[0].IsMap()) fail("{}: expected lines such as `max-model-len: 4096`", path.string());
    return documents[0];
  } catch (const YAML::Exception& fault) {
    fail("{}:{}: invalid YAML: {}", path.string(), fault.mark.line + 1, fault.msg);
  }
}

}  // namespace

std::vector<FlagUse> read_config_file(const FlagTable& table, const std::filesystem::path& path,
                                      const Diagnostics& diagnostics) {
  const std::string extension = path.extension();
  if (strcasecmp(extension.c_str(), ".yaml") != 0 && strcasecmp(extension.c_str(), ".yml") != 0) {
    fail("{}: the name must end in .yaml or .yml", path.string());
  }
  std::vector<FlagUse> uses;
  ValueReader reader;
  for (const auto& entry : load(path)) {
    std::string place = fmt::format("{}:{}", path.string(), entry.first.Mark().line + 1);
    try {
      FlagUse use = table.find("--" + text_of(entry.first));
      use.label = place += ": " + use.label;
      use.values = values_of(use, entry.second, reader);
      if (!use.values.empty()) uses.push_back(std::move(use));
    } catch (const Error& fault) {
      diagnostics.attempt([&] { fail("{}: {}", place, fault.what()); });
    }
  }
  return uses;
}

}  // namespace moesaic
