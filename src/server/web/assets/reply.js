// Joins the chunks of a streamed chat completion.

export class Reply {
  content = "";
  reasoning = "";
  calls = [];
  finishReason = null;
  tokens = null;

  add({ choices: [choice], usage }) {
    this.tokens = usage?.completion_tokens ?? this.tokens;
    if (!choice) return;
    this.finishReason = choice.finish_reason ?? this.finishReason;
    this.content += choice.delta.content ?? "";
    this.reasoning += choice.delta.reasoning ?? "";
    for (const { index, id, function: part } of choice.delta.tool_calls ?? []) {
      this.calls[index] ??= { id, type: "function", function: { name: part.name, arguments: "" } };
      this.calls[index].function.arguments += part.arguments ?? "";
    }
  }

  get isBlank() {
    return !this.content && !this.reasoning && this.calls.length === 0 && !this.finishReason;
  }

  /** The calls of a reply that was cut short may be incomplete. */
  get awaitsResults() {
    return this.calls.length > 0 && this.finishReason === "tool_calls";
  }

  /** Returns the reply as a message of a later request. Templates expect each call to have a result. */
  message({ answered }) {
    return {
      role: "assistant",
      content: this.content,
      reasoning: this.reasoning || undefined,
      tool_calls: answered ? this.calls : undefined,
    };
  }
}
