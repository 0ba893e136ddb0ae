// The list of messages. It follows its growing end, unless the reader has scrolled up.

import { byId, fromTemplate } from "./dom.js";

const SLACK_PX = 8;

const scroller = byId("scroller");
const list = byId("transcript");

let following = true;
let lastTop = 0;

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  following = scrollHeight - scrollTop - clientHeight < SLACK_PX || (following && scrollTop >= lastTop);
  lastTop = scrollTop;
});

// Reasoning that is unfolded stays where its reader clicked.
list.addEventListener("click", ({ target }) => {
  if (target.matches("summary") && !target.closest("[aria-busy]")) following = false;
});

const observer = new ResizeObserver(() => {
  if (following) scroller.scrollTop = scroller.scrollHeight;
});
observer.observe(list);
observer.observe(scroller);

export function append(element) {
  following = true;
  list.append(element);
  return element;
}

export function appendUserText(text) {
  const element = fromTemplate("user-template");
  element.textContent = text;
  return append(element);
}

export function clear() {
  list.replaceChildren();
}
