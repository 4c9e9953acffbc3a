// Everything from the daemon enters the page as a text node or as the value of an attribute.

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");
const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;
const isThere = (value) => value != null && value !== false;
const present = (children) => children.flat(Infinity).filter(isThere);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (isThere(value)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

// The name is a tag and its classes, as in "li.entry".
function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  return filled(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Controls, overrides of direction, zero-width spaces, and the invisible copies of ASCII that a model can read.
const INVISIBLE = /[^\P{Cc}\n\t]|[\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

// Invisible characters are spelt out, blank text is quoted, and right-to-left text cannot reorder its neighbours.
function stored(text, isCut = false) {
  const spelt = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  const visible = text.replace(INVISIBLE, spelt);
  return h("bdi", {}, visible.trim() ? visible : JSON.stringify(visible), isCut && "…");
}

function address(view, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => isThere(value))));
  return `#${view}${query && "?"}${query.replaceAll("%3A", ":")}`;
}

// A button says in its attributes what it does, so that `patch` can keep it.
function button(label, action, details = {}, attributes = {}) {
  return h("button", { type: "button", "data-do": action, "data-with": JSON.stringify(details), ...attributes }, label);
}

const mark = (level, ...children) => h("p.mark", { "data-level": level }, children);

function moment(at) {
  const date = new Date(at * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" });
}

const time = (at) => h("time", { title: new Date(at * 1000).toString() }, moment(at));

// Changes only what differs, so that focus, a selection and an opened list survive a live update.
// It takes the new nodes apart, so each can be passed only once.
function patch(parent, ...children) {
  const focused = document.activeElement;
  const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const unused = new Map();
  for (const node of parent.childNodes) unused.set(identity(node), [...(unused.get(identity(node)) ?? []), node]);
  const nodes = [...h("div", {}, children).childNodes].map((node) => {
    const old = unused.get(identity(node))?.shift();
    if (old && !old.isEqualNode(node)) update(old, node);
    return old ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  for (const [index, node] of nodes.entries()) {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, ...node.childNodes);
}

