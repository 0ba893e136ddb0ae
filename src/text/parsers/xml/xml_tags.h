#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "text/parsers/call_reader.h"

namespace moesaic {

// This limit bounds how far a reader looks ahead from one place.
inline constexpr std::size_t kMaxTagBytes = 512;

// An XmlTag is one piece of markup, by its role, so that one reader serves each model's spelling:
//
//   Kind          Qwen           MiniMax               GLM
//   Open, Close   the markers of the block             none
//   Function      <function=N>   <invoke name="N">     <tool_call>N
//   FunctionEnd   </function>    </invoke>             </tool_call>
//   Parameter     <parameter=K>  <parameter name="K">  <arg_key>K</arg_key><arg_value>
//   ParameterEnd  </parameter>   </parameter>          </arg_value>
//
// DeepSeek's DSML has MiniMax's tags, with a mark before each element's word.
struct XmlTag {
  enum class Kind { Unsettled, Text, EndOfText, Open, Close, Function, FunctionEnd, Parameter, ParameterEnd };

  Kind kind;
  std::size_t end = 0;
  std::string_view name = {};
  bool is_malformed = false;
  std::optional<bool> is_string = {};  // This is the `string` attribute of a parameter in DSML.
};

// Returns K from `name="K"`, with or without the quotes, and an empty string from any other text.
std::string_view name_attribute(std::string_view text);

// Returns the tag at an offset of the input's text. More text may settle one that is Unsettled.
XmlTag xml_tag_at(const CallInput& input, const CallFormat& format, std::size_t start);
// Returns the tag that follows `tag` after a little white space.
XmlTag xml_tag_after(const CallInput& input, const CallFormat& format, const XmlTag& tag);

}  // namespace moesaic
