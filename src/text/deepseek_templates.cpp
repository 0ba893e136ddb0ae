#include "text/deepseek_templates.h"

// The models were trained on the paragraphs of prose here, so each must stay exactly as it is.
namespace moesaic {
namespace {

constexpr std::string_view kDeepSeekMacros = R"jinja(
{#- vLLM passes a request's tools through its own type, which fixes their keys and the keys' order. #}
{%- macro tool_lines(list) %}
  {%- for tool in list %}
    {%- set given = tool.function %}
    {%- if list is sameas tools %}
      {{- '{"name": ' ~ given.name | tojson }}
      {{- ', "description": ' ~ given.description | default(none) | tojson }}
      {{- ', "parameters": ' ~ given.parameters | default(none) | tojson }}
      {%- if given.strict is boolean %}{{ ', "strict": ' ~ given.strict | tojson }}{% endif %}
      {%- set defers = given.defer_loading if given.defer_loading is boolean else tool.defer_loading %}
      {%- if defers is boolean %}{{ ', "defer_loading": ' ~ defers | tojson }}{% endif %}
      {{- '}' }}
    {%- else %}{{ given | tojson }}
    {%- endif %}
    {%- if not loop.last %}{{ '\n' }}{% endif %}
  {%- endfor %}
{%- endmacro %}

{%- macro open_turn(reasons) %}{{ '<｜Assistant｜>' ~ ('<think>' if reasons else '</think>') }}{% endmacro %}

{#- A continued message that has only reasoning leaves the reasoning open. #}
{%- macro assistant(message, content, block, reasons, is_continued) %}
  {%- if reasons %}
    {{- message.reasoning_content or '' }}
    {%- if content or message.tool_calls or not is_continued %}{{ '</think>' }}{% endif %}
  {%- endif %}
  {{- content }}
  {%- if message.tool_calls %}
    {{- '\n\n<｜DSML｜' ~ block ~ '>\n' }}
    {%- for call in message.tool_calls %}
      {{- '<｜DSML｜invoke name="' ~ call.function.name ~ '">\n' }}
      {%- for key, value in call.function.arguments.items() %}
        {{- '<｜DSML｜parameter name="' ~ key }}
        {{- '" string="true">' ~ value if value is string else '" string="false">' ~ value | tojson }}
        {{- '</｜DSML｜parameter>' ~ ('' if loop.last else '\n') }}
      {%- endfor %}
      {{- '\n</｜DSML｜invoke>\n' }}
    {%- endfor %}
    {{- '</｜DSML｜' ~ block ~ '>' }}
  {%- endif %}
  {%- if not is_continued %}{{ '<｜end▁of▁sentence｜>' }}{% endif %}
{%- endmacro %}
)jinja";

constexpr std::string_view kDeepSeekV32 = R"jinja(
{%- macro text(message) %}
  {%- set content = message.content or '' %}
  {{- content if content is string else content | map(attribute='text') | select | join('\n') }}
{%- endmacro %}

{%- macro tool_section(list) %}{{ '\n\n' -}}
## Tools
You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>
String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).
If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:
<｜DSML｜function_calls>
...
</｜DSML｜function_calls>
<function_results>
...
</function_results>
<think>...thinking about results</think>
Here are the functions available in JSONSchema format:
<functions>
{{ tool_lines(list) }}
</functions>
{% endmacro %}

{%- set reasons = thinking or enable_thinking %}
{%- set state = namespace(last_user=-1, last_turn=-1, follows_calls=false) %}
{%- for message in messages %}
  {%- if message.role in ('user', 'developer') %}{% set state.last_user = loop.index0 %}{% endif %}
  {%- if message.role != 'system' %}{% set state.last_turn = loop.index0 %}{% endif %}
{%- endfor %}

{{- '<｜begin▁of▁sentence｜>' }}
{%- if tools %}{{ tool_section(tools) }}{% endif %}
{%- for message in messages %}
  {%- set keeps_reasoning = reasons and loop.index0 >= state.last_user %}
  {#- The reply opens after any final system messages, or the model would take them for its own words. #}
  {%- set defers_reply = loop.index0 == state.last_turn and not loop.last %}
  {%- if message.role == 'system' %}
    {{- text(message) }}
    {%- if loop.last and add_generation_prompt %}{{ open_turn(reasons) }}{% endif %}
  {%- elif message.role in ('user', 'developer') %}
    {{- '<｜User｜>' }}
    {%- if message.role == 'developer' %}
      {%- if message.tools %}{{ tool_section(message.tools) }}{% endif %}
      {{- "\n\n# The user's message is: " }}
    {%- endif %}
    {{- text(message) }}
    {%- if not defers_reply and (add_generation_prompt or not loop.last) %}{{ open_turn(keeps_reasoning) }}{% endif %}
  {%- elif message.role == 'assistant' %}
    {{- assistant(message, text(message), 'function_calls', keeps_reasoning,
                  loop.last and continue_final_message) }}
    {%- if loop.last and add_generation_prompt %}{{ open_turn(reasons) }}{% endif %}
  {%- elif message.role == 'tool' and state.follows_calls %}
    {%- if loop.previtem.role != 'tool' %}{{ '\n\n<function_results>' }}{% endif %}
    {{- '\n<result>' ~ text(message) ~ '</result>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}
      {{- '\n</function_results>\n\n' }}
      {%- if not defers_reply %}{{ '<think>' if keeps_reasoning else '</think>' }}{% endif %}
    {%- endif %}
  {%- else %}
    {{- raise_exception('a message of the role ' ~ message.role ~ ' has no place here') }}
  {%- endif %}
  {%- if message.role != 'tool' %}{% set state.follows_calls = message.tool_calls is defined %}{% endif %}
{%- endfor %}
)jinja";

constexpr std::string_view kDeepSeekV4 = R"jinja(
{%- macro text(message) %}
  {%- set content = message.content or '' %}
  {%- set separator = '\n' if message.role == 'tool' else '\n\n' %}
  {{- content if content is string else content | map(attribute='text') | join(separator) }}
{%- endmacro %}

{%- macro tool_section(list) %}{{ '\n\n' -}}
## Tools

You have access to a set of tools to help answer the user's question. You can invoke tools by writing a "<｜DSML｜tool_calls>" block like the following:

<｜DSML｜tool_calls>
<｜DSML｜invoke name="$TOOL_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$TOOL_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜tool_calls>

String parameters should be specified as is and set `string="true"`. For all other types (numbers, booleans, arrays, objects), pass the value in JSON format and set `string="false"`.

If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside <think>...</think> BEFORE any tool calls or final response.

Otherwise, output directly after </think> with tool calls or final response.

### Available Tool Schemas

{{ tool_lines(list) }}

You MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.
{% endmacro %}

{%- set task_tokens = {'action': '<｜action｜>', 'authority': '<｜authority｜>', 'domain': '<｜domain｜>',
                       'query': '<｜query｜>', 'read_url': '<｜read_url｜>', 'title': '<｜title｜>'} %}
{%- set is_on = thinking or enable_thinking or (thinking is undefined and enable_thinking is undefined) %}
{%- set reasons = is_on and reasoning_effort != 'none' %}
{%- set has_system = 'system' in messages | map(attribute='role') %}
{%- set turns = [{'role': 'system'}] + messages if tools and not has_system else messages %}
{%- set state = namespace(last_user=-1, keeps_all=tools or not drop_thinking | default(true), tools=tools,
                          in_user_turn=false, task=none) %}
{%- for message in turns %}
  {%- if message.role in ('user', 'developer', 'tool') %}{% set state.last_user = loop.index0 %}{% endif %}
  {%- if message.role == 'developer' and message.tools %}{% set state.keeps_all = true %}{% endif %}
{%- endfor %}

{{- '<｜begin▁of▁sentence｜>' }}
{%- if reasons and reasoning_effort == 'max' %}
Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.
You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the problem into its most fundamental components, trace every causal chain to its root, and resolve the underlying cause rather than any surface symptom.
Do not stop reasoning until you have independently verified the solution from multiple angles and are certain that no assumption remains unchecked and no error remains undiscovered.

{% elif reasons and reasoning_effort not in ('minimal', 'low', 'medium') %}
Reasoning Effort: Absolute maximum with no shortcuts permitted.
You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.
Explicitly write out your entire deliberation process, documenting every intermediate step, considered alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.

{% endif %}
{%- for message in turns %}
  {%- set keeps_reasoning = reasons and (state.keeps_all or loop.index0 >= state.last_user) %}
  {#- Users' messages and tools' results that follow each other share a turn, unless it has a task. #}
  {%- set joins = state.in_user_turn
                  and (message.role == 'tool' or (message.role == 'user' and not state.task)) %}
  {%- if message.role == 'system' %}
    {{- text(message) }}
    {%- if state.tools %}{{ tool_section(tools) }}{% set state.tools = none %}{% endif %}
  {%- elif message.role == 'developer' %}
    {{- '<｜User｜>' ~ text(message) }}
    {%- if message.tools %}{{ tool_section(message.tools) }}{% endif %}
  {%- elif message.role == 'user' %}
    {{- ('\n\n' if joins else '<｜User｜>') ~ text(message) }}
  {%- elif message.role == 'tool' %}
    {{- ('\n\n' if joins else '<｜User｜>') ~ '<tool_result>' ~ text(message) ~ '</tool_result>' }}
  {%- elif message.role == 'latest_reminder' %}
    {{- '<｜latest_reminder｜>' ~ text(message) }}
  {%- elif message.role == 'assistant' %}
    {{- assistant(message, text(message), 'tool_calls', keeps_reasoning and not state.task,
                  loop.last and continue_final_message) }}
  {%- else %}
    {{- raise_exception('a message of the role ' ~ message.role ~ ' has no place here') }}
  {%- endif %}
  {%- if not joins %}{% set state.task = message.task if message.role != 'tool' else none %}{% endif %}
  {%- set state.in_user_turn = message.role in ('user', 'tool') %}

  {%- set next = none if loop.last else loop.nextitem.role %}
  {%- if next in ('assistant', 'latest_reminder') or (loop.last and add_generation_prompt) %}
    {%- if state.task %}
      {{- (open_turn(reasons) if state.task == 'action' else '') ~ task_tokens[state.task] }}
    {%- elif message.role in ('user', 'developer', 'tool')
             or (message.role == 'system' and next != 'latest_reminder')
             or (message.role == 'assistant' and loop.last) %}
      {{- open_turn(keeps_reasoning) }}
    {%- endif %}
  {%- endif %}
{%- endfor %}
)jinja";

}  // namespace

std::string deepseek_template(TokenizerMode mode) {
  return std::string(kDeepSeekMacros).append(mode == TokenizerMode::DeepSeekV32 ? kDeepSeekV32 : kDeepSeekV4);
}

}  // namespace moesaic
