// The list of messages. It follows its growing end, unless the reader has scrolled up or selected text.

import { byId } from "./dom.js";

const SLACK_PX = 8;

const scroller = byId("scroller");
const list = byId("transcript");

let following = true;
let lastTop = 0;

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  if (scrollTop === lastTop) return; // The page has scrolled itself, which says nothing about the reader.
  following = scrollHeight - scrollTop - clientHeight < SLACK_PX || (following && scrollTop >= lastTop);
  lastTop = scrollTop;
});

// Reasoning that is unfolded, and a message that is being edited, stay where the reader clicked.
list.addEventListener("click", ({ target }) => {
  if (target.matches("summary, .edit") && !target.closest("[aria-busy]")) following = false;
});

document.addEventListener("selectionchange", () => {
  const selection = getSelection();
  if (!selection.isCollapsed && list.contains(selection.anchorNode)) following = false;
});

const observer = new ResizeObserver(() => {
  if (!following) return;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
});
observer.observe(list);
observer.observe(scroller);

export function append(elements) {
  following = true;
  list.append(...elements);
}

/** Nothing can be edited while a reply streams. */
export function showBusy(busy) {
  for (const button of list.querySelectorAll(".needs-idle")) button.disabled = busy;
}

export function clear() {
  list.replaceChildren();
}
