#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "generate/events.h"
#include "server/responses/response_tools.h"

namespace moesaic {

// One item of a response's output, while it is being generated.
class OutputItem {
 public:
  enum class Kind { Reasoning, Message, FunctionCall, CustomCall };

  OutputItem(const BlockStart& start, const DeclaredTools& tools, std::string_view response_id,
             std::size_t index);

  Kind kind() const { return kind_; }
  bool is_call() const { return kind_ == Kind::FunctionCall || kind_ == Kind::CustomCall; }
  const std::string& id() const { return id_; }
  // The text of a call is its arguments, or a custom tool's input.
  const std::string& text() const { return text_; }
  std::size_t bytes() const { return text_.size() + logprobs_.size(); }

  // `logprobs` holds the JSON of an array's elements, between commas.
  void add(std::string_view text, std::string_view logprobs = {});
  // Turns a custom tool's arguments into its input. Arguments of any other form stay as they are.
  void unwrap_input();

  // These functions return JSON text. Only reasoning and messages have a part.
  std::string json(const char* status) const;
  std::string part_json() const;
  std::string logprobs_json() const { return '[' + logprobs_ + ']'; }

 private:
  Kind kind_;
  std::string id_;
  std::string call_id_;
  DeclaredTool tool_;
  std::string text_;
  std::string logprobs_;
};

}  // namespace moesaic
