// Fetches the page again and again, and swaps in what has changed.
"use strict";

const EVERY_MS = 2000;

async function refresh() {
  const began = performance.now();
  try {
    // Selected text would be lost.
    if (!document.hidden && getSelection().isCollapsed) {
      const response = await fetch(location.origin + location.pathname + location.search);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      const main = document.querySelector("main");
      if (fresh.children.length !== main.children.length) {
        main.replaceWith(fresh);
      } else {
        [...fresh.children].forEach((part, at) => part.isEqualNode(main.children[at]) || main.children[at].replaceWith(part));
      }
      document.getElementById("stale").hidden = true;
    }
  } catch {
    document.getElementById("stale").hidden = false;
  }
  // A page that is costly to make is asked for less often.
  setTimeout(refresh, Math.max(EVERY_MS, 4 * (performance.now() - began)));
}

setTimeout(refresh, EVERY_MS);
