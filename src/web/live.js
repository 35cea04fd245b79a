// Fetches the page again and again, and changes only what differs, so that the scroll, the focus and
// whatever is being typed stay as they are.
"use strict";

const EVERY_MS = 2000;
// A controller that is frozen accepts the request and never answers.
const TIMEOUT_MS = 8000;

const warning = document.getElementById("stale");
let lastAnswer = new Date();

function updateAttributes(node, fresh) {
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

// A child that has an id stays with it, wherever it now comes. The others are matched by their places.
function updateChildren(parent, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...parent.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = parent.firstChild;
  const drop = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (const child of [...fresh.childNodes]) {
    while (byId.has(child.id) && !next.id) drop();
    const isAlike = next && !next.id && next.nodeName === child.nodeName;
    const kept = child.id ? byId.get(child.id) : isAlike && next;
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept || child, next);
    if (kept) update(kept, child);
  }
  while (next) drop();
}

function update(node, fresh) {
  if (node.nodeName === "FORM" || node.isEqualNode(fresh)) return;
  if (node.nodeType === Node.ELEMENT_NODE) {
    updateAttributes(node, fresh);
    updateChildren(node, fresh);
  } else {
    node.nodeValue = fresh.nodeValue;
  }
}

function inWords(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 120) return `${seconds} seconds`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} minutes`;
  return `${Math.round(seconds / 3600)} hours`;
}

function warn() {
  const age = inWords(new Date() - lastAnswer);
  warning.textContent =
    `The controller cannot be reached. This page is ${age} old, from ${lastAnswer.toLocaleTimeString()}. ` +
    "It will catch up by itself.";
  warning.hidden = false;
}

async function refresh() {
  // The address may hold a password, which `fetch` refuses.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (response.status >= 500 || !fresh) throw new Error(response.statusText);
  const focused = document.activeElement;
  update(document.querySelector("main"), fresh);
  // A row that has changed places has lost the focus.
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  lastAnswer = new Date();
  warning.hidden = true;
}

async function follow() {
  const began = performance.now();
  // A page that is costly to make is asked for less often.
  const pause = () => Math.max(EVERY_MS, 4 * (performance.now() - began));
  try {
    if (!document.hidden) await refresh();
    setTimeout(follow, pause());
  } catch {
    warn();
    setTimeout(follow, EVERY_MS);
  }
}

setTimeout(follow, EVERY_MS);
