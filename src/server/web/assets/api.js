// Requests to the server. Paths are relative to the page, and so keep a proxy's prefix.

const POLL_TIMEOUT_MS = 10_000;
// One origin may have several servers, under different prefixes.
const KEY_SLOT = `moesaic key for ${location.pathname}`;

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A browser that blocks site data throws at any use of its storage. The key then lasts until a reload. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let key = withStorage((storage) => storage.getItem(KEY_SLOT));

export const hasKey = () => Boolean(key);

export function setKey(text) {
  key = text;
  withStorage((storage) => storage.setItem(KEY_SLOT, text));
}

/** A header holds bytes, and the server compares those of UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function refusal(response) {
  const body = await response.json().catch(() => null); // a proxy's own error is no JSON
  const reason = body?.error?.message ?? body?.error ?? response.statusText;
  return new HttpError(response.status, `${reason || "The request failed"} (HTTP ${response.status})`);
}

async function request(path, { headers = {}, ...options }) {
  if (key) headers.Authorization = `Bearer ${asBytes(key)}`;
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch((cause) => {
    throw new Error("The server does not answer", { cause });
  });
  if (!response.ok) throw await refusal(response);
  return response;
}

/** The header keeps a repeated request out of the access log. */
const poll = (path) =>
  request(path, { headers: { "X-Page-Poll": "1" }, signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });

export const getMetrics = async () => (await poll("metrics")).text();

export const getExpertLoad = async () => (await (await poll("v1/expert_load")).json()).layers;

export const getModel = async () => (await (await poll("v1/models")).json()).data[0];

/**
 * Yields the data of each server-sent event, which this server writes on one line. A broken stream simply
 * ends. The browser's EventSource is of no use here, since it can send neither a POST nor a key.
 */
async function* readEvents(body) {
  const prefix = "data:";
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith(prefix)) yield line.slice(prefix.length).trim();
    }
  }
}

/** Yields the chunks of a chat completion, and throws unless the stream reaches its proper end. */
export async function* streamChat(fields, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  for await (const data of readEvents(response.body)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new HttpError(chunk.error.code, chunk.error.message);
    yield chunk;
  }
  throw new Error("The connection was lost before the reply ended");
}
