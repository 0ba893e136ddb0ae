// Server-sent events, read from a response's body: EventSource can send neither a POST nor a key.

const PREFIX = "data:";

/** Yields each event's data, which this server writes on one line. A broken stream simply ends. */
export async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith(PREFIX)) yield line.slice(PREFIX.length).trim();
    }
  }
}
