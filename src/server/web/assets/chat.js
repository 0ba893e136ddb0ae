// The conversation. A turn that fails before the model has begun to reply is handed back to the user.

import { streamChat } from "./api.js";
import * as composer from "./composer.js";
import { byId, setText } from "./dom.js";
import { counted } from "./format.js";
import { Reply } from "./reply.js";
import { ReplyView } from "./reply_view.js";
import { checkSettings, requestFor } from "./settings.js";
import * as transcript from "./transcript.js";

/** The messages before the last reply, and that reply, whose form depends on what follows it. */
let conversation = { earlier: [], reply: null, view: null };
/** This variable is set only while a reply streams. */
let aborter = null;

const showError = (text) => setText(byId("chat-error"), text);

function history({ answered }) {
  const { earlier, reply } = conversation;
  return reply ? [...earlier, reply.message({ answered })] : earlier;
}

function closingNote({ finishReason, tokens }, stopped) {
  if (!finishReason) return stopped ? "Stopped" : "Incomplete";
  const length = tokens === null ? "" : counted(tokens, "token");
  return finishReason === "length" ? `Cut off at the limit: ${length}` : length;
}

async function streamInto(reply, view, messages, signal) {
  try {
    for await (const chunk of streamChat(requestFor(messages), signal)) {
      reply.add(chunk);
      view.show(reply);
    }
  } catch (error) {
    if (!signal.aborted) showError(`${error.message}.`);
  }
  view.finish(closingNote(reply, signal.aborted));
}

async function takeTurn(messages, handBack) {
  const [before, reply, view] = [conversation, new Reply(), new ReplyView()];
  aborter = new AbortController();
  showError("");
  composer.showBusy(true);
  transcript.append(view.element);
  await streamInto(reply, view, messages, aborter.signal);
  aborter = null;
  composer.showBusy(false);

  if (conversation !== before) return; // a new chat has begun
  if (reply.isBlank) {
    view.element.remove();
    if (before.reply?.awaitsResults) before.view.showResults("open");
    return handBack();
  }
  conversation = { earlier: messages, reply, view };
  if (reply.awaitsResults) {
    view.askForResults(sendResults);
    if (composer.isIdle()) view.focusResults();
  }
}

function sendText(text) {
  if (aborter || !checkSettings()) return;
  conversation.view?.showResults("skipped");
  composer.clearDraft();
  const bubble = transcript.appendUserText(text);
  takeTurn([...history({ answered: false }), { role: "user", content: text }], () => {
    bubble.remove();
    composer.restoreDraft(text);
  });
}

function sendResults(texts) {
  if (aborter || !checkSettings()) return;
  const { reply, view } = conversation;
  composer.focusComposer();
  view.showResults("sent");
  const results = texts.map((content, i) => ({ role: "tool", tool_call_id: reply.calls[i].id, content }));
  takeTurn([...history({ answered: true }), ...results], () => view.focusResults());
}

function stop() {
  aborter?.abort();
}

function startAnew() {
  stop();
  conversation = { earlier: [], reply: null, view: null };
  transcript.clear();
  showError("");
  composer.focusComposer();
}

export function startChat() {
  composer.startComposer({ onSend: sendText, onStop: stop });
  byId("new-chat").addEventListener("click", startAnew);
}
