// This file has the reader of MiniMax-M3's calls, whose arguments are nested elements. The format's mark
// stands before every tag, so a value can quote any other markup. A later element can change the JSON of an
// earlier one, as when a name repeats, so the arguments are written only once the call is whole.

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/text.h"
#include "text/parsers/xml/bare_value.h"
#include "text/parsers/xml/function_reader.h"
#include "text/parsers/xml/xml_tags.h"
#include "text/schema/schema_options.h"

namespace moesaic {
namespace {

using namespace scanning;
using namespace json_types;

// A call breaks off at a deeper element. Grammars allow JSON of the same depth.
constexpr std::size_t kMaxElementDepth = 100;

struct ArgumentElement {
  std::string name;
  std::string text;  // This is all that stands beside the children.
  std::vector<ArgumentElement> children;
};

// An ElementWriter turns elements into JSON, with the types that the function's schema gives.
class ElementWriter {
 public:
  ElementWriter(ParameterTypes& types, std::string& json) : types_(types), json_(json) {}

  // Elements that share a name become an array.
  void write_members(const std::vector<ArgumentElement>& elements) {
    std::map<std::string_view, std::vector<const ArgumentElement*>> by_name;
    for (const ArgumentElement& element : elements) by_name[element.name].push_back(&element);
    for (const ArgumentElement& element : elements) {
      const std::vector<const ArgumentElement*>& namesakes = by_name[element.name];
      if (namesakes[0] != &element) continue;
      if (&element != elements.data()) json_ += ", ";
      write_string(element.name);
      json_ += ": ";
      if (namesakes.size() == 1) {
        write_value(element, element.name);
      } else {
        write_items(namesakes, element.name);
      }
    }
  }

 private:
  void write_string(std::string_view text) {
    json_ += '"';
    for (const char c : text) append_json_escaped(c, json_);
    json_ += '"';
  }

  void write_items(const std::vector<const ArgumentElement*>& items, const ParameterKey& key) {
    const bool is_array = (types_.stated(key).value_or(kAny) & kArray) != 0;
    if (is_array) types_.enter(key);
    json_ += '[';
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) json_ += ", ";
      write_value(*items[i], is_array ? ParameterKey(i) : key);
    }
    json_ += ']';
    if (is_array) types_.leave();
  }

  void write_value(const ArgumentElement& element, const ParameterKey& key) {
    if (element.children.empty()) return write_leaf(element.text, key);
    const JsonTypes allowed = types_.stated(key).value_or(kAny);
    std::vector<const ArgumentElement*> items;
    for (const ArgumentElement& child : element.children) items.push_back(&child);
    const auto is_item = [](const ArgumentElement* child) { return child->name == kItemElement; };
    if ((allowed & kArray) != 0 && ((allowed & kObject) == 0 || std::ranges::all_of(items, is_item)))
      return write_items(items, key);

    types_.enter(key);
    json_ += '{';
    write_members(element.children);
    json_ += '}';
    types_.leave();
  }

  void write_leaf(std::string_view text, const ParameterKey& key) {
    const JsonTypes allowed = types_.of(key);
    // The template writes an empty element for each of these values.
    for (const std::string_view empty : {R"("")", "[]", "{}", "null"}) {
      const bool is_empty = ((allowed & kString) != 0 ? text : trim(text)).empty();
      const JsonTypes type = type_of(empty);
      if (!is_empty || (allowed & type) == 0 || (allowed != type && !types_.allows(key, empty))) continue;
      json_ += empty;
      return;
    }
    BareValue value(types_, key, allowed);
    std::string json;
    if (std::ranges::all_of(text, [&](char c) { return value.push(c, json); }) && value.finish(json)) {
      json_ += json;
    } else {
      write_string(text);
    }
  }

  ParameterTypes& types_;
  std::string& json_;
};

// An ElementCallReader gathers the elements of a function into a tree.
class ElementCallReader final : public FunctionReader {
 public:
  explicit ElementCallReader(const Block& block) : FunctionReader(block) {}

  bool read() override {
    while (!is_over_ && (output_.is_open() ? read_content() : read_head())) {
    }
    if (output_.is_sent()) input_.claimed = open_.size() > 1 ? input_.at : tag_end_;
    return end_reading();
  }

 private:
  // A Tag is the text between the brackets that follow a mark. It is empty if there is no such text.
  struct Tag {
    std::string_view inside;
    std::size_t end = 0;
  };

  // Returns nothing if it needs more text.
  std::optional<Tag> next_tag() const {
    const Match marked = input_.sees(format_.mark);
    if (marked != Match::Yes) return marked == Match::No ? std::optional(Tag{}) : std::nullopt;
    const std::string_view text = input_.rest().substr(format_.mark.size(), kMaxTagBytes);
    const std::size_t stop = text.find_first_of(kXmlTagEnds, 1);
    if (stop == text.npos && !input_.ending && text.size() < kMaxTagBytes) return std::nullopt;
    if (stop == text.npos || text[0] != '<' || text[stop] != '>') return Tag{};
    return Tag{text.substr(1, stop - 1), input_.at + format_.mark.size() + stop + 1};
  }

  static std::string_view function_in(std::string_view inside) {
    return take_prefix(inside, "invoke ") ? name_attribute(trim(inside)) : "";
  }

  // The methods that read return false when they need more text. The head is the function's tag and the next
  // one, since a name with mere text after it is only a mention.
  bool read_head() {
    input_.at = input_.text.size() - trim_start(input_.rest()).size();
    const std::optional<Tag> tag = next_tag();
    if (!tag) return false;
    open_.empty() ? begin_function(*tag) : take_tag(*tag);
    return true;
  }

  void begin_function(const Tag& tag) {
    const std::string_view name = function_in(tag.inside);
    is_over_ = !(is_marked_ ? output_.may_be_name(name) : output_.knows(name));
    if (is_over_) return;
    open_.push_back({.name = std::string(name)});
    tag_end_ = input_.at = tag.end;
  }

  bool read_content() {
    const FoundMarker found = find_marker(input_.rest(), std::array{format_.mark});
    const std::size_t size = found.is_whole || !input_.ending ? found.start : input_.rest().size();
    open_.back().text += input_.rest().substr(0, size);
    input_.at += size;
    if (!found.is_whole && !input_.ending) return false;

    const std::optional<Tag> tag = next_tag();
    if (!tag) return false;
    if (found.is_whole) {
      take_tag(*tag);
    } else {
      end_unclosed(input_.ending == Ending::Natural);
    }
    return true;
  }

  void take_tag(const Tag& tag) {
    std::string_view name = tag.inside;
    // A grammar may allow an argument of any name.
    const bool starts_call =
        output_.use().grammar == CallGrammar::None && (name == "tool_call" || !function_in(name).empty());
    const bool closes = take_prefix(name, "/");
    if (closes && name == (open_.size() == 1 ? "invoke" : std::string_view(open_.back().name))) {
      tag_end_ = input_.at = tag.end;
      return open_.size() == 1 ? complete_call() : close_element();
    }
    if (closes || starts_call || name.empty() || open_.size() > kMaxElementDepth)
      return end_unclosed(starts_call ? output_.is_open() : closes && name == "tool_call");
    if (!output_.is_open()) open_call();
    open_.push_back({.name = std::string(name)});
    tag_end_ = input_.at = tag.end;
  }

  void close_element() {
    ArgumentElement element = std::move(open_.back());
    open_.pop_back();
    // As in vLLM, text beside children is kept under this name.
    if (!element.children.empty() && !trim(element.text).empty())
      element.children.push_back({.name = "$text", .text = std::move(element.text)});
    open_.back().children.push_back(std::move(element));
  }

  // A call that lacks only its own closing tag ends with its last argument, and the text after that is
  // content.
  void end_unclosed(bool may_complete) {
    is_over_ = true;
    if (!may_complete || open_.size() > 1) return;
    input_.at = tag_end_;
    complete_call();
  }

  void open_call() {
    output_.open(open_[0].name);
    output_.write("{");
  }

  void complete_call() {
    if (!output_.is_open()) open_call();
    ParameterTypes& types = output_.types_of(open_[0].name);
    types.begin_call();
    std::string json;
    ElementWriter(types, json).write_members(open_[0].children);
    output_.write(json);
    output_.complete();
    input_.claim();
    is_over_ = true;
  }

  std::vector<ArgumentElement> open_;  // The function's own element comes first, under the function's name.
  std::size_t tag_end_ = 0;            // The last tag that was taken ends here.
};

}  // namespace

std::unique_ptr<CallReader> element_call_reader(const CallReader::Block& block) {
  return std::make_unique<ElementCallReader>(block);
}

}  // namespace moesaic
