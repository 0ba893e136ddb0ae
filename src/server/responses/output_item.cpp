#include "server/responses/output_item.h"

#include <array>
#include <nlohmann/json.hpp>

#include "server/json_text.h"
#include "server/responses/input_items.h"

namespace moesaic {
namespace {

// Both lists are in the order of OutputItem::Kind.
constexpr std::array kItemTypes{"reasoning", "message", "function_call", "custom_tool_call"};
constexpr std::array kItemIdPrefixes{"rs", "msg", "fc", "ctc"};

}  // namespace

OutputItem::OutputItem(const BlockStart& start, const DeclaredTools& tools, std::string_view response_id,
                       std::size_t index)
    : kind_(start.kind == BlockKind::Reasoning ? Kind::Reasoning : Kind::Message), call_id_(start.call_id) {
  if (start.kind == BlockKind::ToolCall) {
    const auto declared = tools.find(start.call_name);
    tool_ = declared != tools.end() ? declared->second : DeclaredTool{.name = start.call_name};
    kind_ = tool_.is_custom ? Kind::CustomCall : Kind::FunctionCall;
  }
  id_ = output_item_id(kItemIdPrefixes[static_cast<std::size_t>(kind_)], response_id, index);
}

void OutputItem::add(std::string_view text, std::string_view logprobs) {
  text_ += text;
  if (!logprobs_.empty() && !logprobs.empty()) logprobs_ += ',';
  logprobs_ += logprobs;
}

void OutputItem::unwrap_input() {
  try {
    text_ = JsonView::parse(text_, "the arguments")[kCustomToolArgument].required_string();
  } catch (const Error&) {
    return;
  }
}

std::string OutputItem::json(const char* status) const {
  Json item = {{"type", kItemTypes[static_cast<std::size_t>(kind_)]}, {"id", id_}, {"status", status}};
  if (is_call()) {
    item["call_id"] = call_id_;
    item["name"] = tool_.name;
    if (!tool_.space.empty()) item["namespace"] = tool_.space;
    item[kind_ == Kind::CustomCall ? "input" : "arguments"] = text_;
    return to_text(item);
  }
  if (kind_ == Kind::Reasoning) {
    item["summary"] = Json::array();
  } else {
    item["role"] = "assistant";
  }
  return with_member(item, "content", text_.empty() ? "[]" : '[' + part_json() + ']');
}

std::string OutputItem::part_json() const {
  if (kind_ == Kind::Reasoning) return to_text({{"type", "reasoning_text"}, {"text", text_}});
  return with_member({{"type", "output_text"}, {"text", text_}, {"annotations", Json::array()}}, "logprobs",
                     logprobs_json());
}

}  // namespace moesaic
