// A tree describes elements as plain data: a node is a string, or {tag, attributes, children}. Strings only
// ever become text nodes.

export const node = (tag, attributes = {}, children = []) => ({ tag, attributes, children });

const isText = (part) => typeof part === "string";

function build(part) {
  if (isText(part)) return document.createTextNode(part);
  const element = document.createElement(part.tag);
  patchElement(element, node(part.tag), part);
  return element;
}

/** Replaces only the end that differs, so that a selection of the rest survives. */
function patchText(textNode, before, after) {
  let same = after.startsWith(before) ? before.length : 0;
  while (same < before.length && before[same] === after[same]) same++;
  textNode.replaceData(same, before.length - same, after.slice(same));
}

function patchElement(element, before, after) {
  for (const name of Object.keys(before.attributes)) {
    if (!(name in after.attributes)) element.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(after.attributes)) {
    if (value !== before.attributes[name]) element.setAttribute(name, value);
  }
  patch(element, before.children, after.children);
}

/** Changes the content of `parent` from the nodes `before` to the nodes `after`, and keeps what is equal. */
export function patch(parent, before, after) {
  if (before === after) return;
  const shown = [...parent.childNodes];
  after.forEach((part, index) => {
    const [old, target] = [before[index], shown[index]];
    if (part === old) return;
    if (old === undefined) parent.append(build(part));
    else if (part.tag !== old.tag) target.replaceWith(build(part));
    else if (isText(part)) patchText(target, old, part);
    else patchElement(target, old, part);
  });
  for (const surplus of shown.slice(after.length)) surplus.remove();
}
