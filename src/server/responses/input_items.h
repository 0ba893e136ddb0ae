#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_view.h"
#include "server/fields/chat_builder.h"
#include "server/responses/response_store.h"
#include "server/responses/response_tools.h"

namespace moesaic {

// Returns the caller's stored response of this id, or null.
using FindResponse = std::function<std::shared_ptr<const StoredResponse>(std::string_view id)>;

// An output item's id holds its response's, so that an `item_reference` finds it without an index.
std::string output_item_id(std::string_view prefix, std::string_view response_id, std::size_t index);

// Returns the size of the stored items that a request's body brings in.
std::size_t stored_input_bytes(const JsonView& body, const FindResponse& find);

// Reads the items of a Responses request, and those of the responses before it, into a chat. Its methods
// throw an Error that names the field at fault.
class InputItemReader {
 public:
  // The arguments must outlive this object.
  InputItemReader(ChatBuilder& builder, DeclaredTools& tools, const FindResponse& find)
      : builder_(builder), tools_(tools), find_(find) {}

  void read_previous(const JsonView& id);
  void read_input(const JsonView& input);

  // Returns all that has been read, in the form of StoredResponse::input.
  std::vector<SharedText> take_lists() { return std::move(lists_); }

 private:
  void count_bytes(std::size_t bytes, std::string_view field);
  JsonView resolve(const JsonView& reference);
  void add_item(const JsonView& item, const std::string& path);
  void add_message(const JsonView& item, const std::string& path);
  void add_parts(const JsonView& content);
  // Starts an assistant's message, unless the item belongs to the last one.
  void join_assistant(bool is_call, const std::string& path);

  ChatBuilder& builder_;
  DeclaredTools& tools_;
  const FindResponse& find_;
  std::vector<SharedText> lists_;
  bool follows_unfinished_ = false;  // The last item was an assistant's message that is to be continued.
  std::size_t bytes_ = 0;            // of the conversation's items, as JSON
  std::map<std::string, JsonView> outputs_;  // that references have led to, by their response's id
};

}  // namespace moesaic
