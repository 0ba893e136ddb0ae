#include "server/responses/item_list.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/memory/memory_budget.h"
#include "server/responses/input_items.h"

namespace moesaic {
namespace {

constexpr int kDefaultPageItems = 20;
constexpr int kMaxPageItems = 100;

struct ListedItem {
  std::string id;
  const Json* item;
};

// A request may leave out fields that a listed item always has.
Json completed_item(const ListedItem& listed) {
  Json item = *listed.item;
  item["id"] = listed.id;
  for (const auto& [key, value] : {std::pair{"type", "message"}, {"status", "completed"}}) {
    if (item[key].is_null()) item[key] = value;
  }
  if (item["type"] != "message") return item;
  if (item["content"].is_string()) item["content"] = Json::array({item["content"]});
  const bool is_output = item["role"] == "assistant";
  for (Json& part : item["content"]) {
    if (part.is_string()) part = {{"type", "text"}, {"text", part}};
    if (part["type"] == "refusal") continue;
    part["type"] = is_output ? "output_text" : "input_text";
    if (is_output) part.emplace("annotations", Json::array());
  }
  return item;
}

}  // namespace

std::string list_input_items(std::string_view id, const StoredResponse& response, const JsonView& query) {
  const int limit = query["limit"].integer(1, kMaxPageItems).value_or(kDefaultPageItems);
  const std::string order = query["order"].string().value_or("desc");
  if (order != "asc" && order != "desc") query["order"].reject(R"(must be "asc" or "desc")");

  MemoryLease memory;  // for the page, as a value and as text
  std::vector<JsonView> lists;
  std::vector<ListedItem> items;
  for (const SharedText& text : response.input) {
    const JsonView& list = lists.emplace_back(JsonView::parse(*text, "a stored response")["items"]);
    memory.add(2 * list.root_bytes());
    for (const Json& item : list.json()) {
      const auto own = item.find("id");
      items.push_back({own != item.end() && own->is_string() ? own->get<std::string>()
                                                             : output_item_id("in", id, items.size()),
                       &item});
    }
  }
  if (order == "desc") std::ranges::reverse(items);

  auto next = items.begin();
  if (const auto after = query["after"].string()) {
    // A client may have given two items one id. Going on from the last makes sure that the pages end.
    const auto found = std::ranges::find(items.rbegin(), items.rend(), *after, &ListedItem::id);
    if (found == items.rend()) query["after"].reject("names no input item of this response");
    next = found.base();
  }
  Json data = Json::array();
  for (; next != items.end() && std::ssize(data) < limit; ++next) data.push_back(completed_item(*next));
  return to_text({{"object", "list"},
                  {"first_id", data.empty() ? Json() : data.front()["id"]},
                  {"last_id", data.empty() ? Json() : data.back()["id"]},
                  {"has_more", next != items.end()},
                  {"data", std::move(data)}});
}

}  // namespace moesaic
