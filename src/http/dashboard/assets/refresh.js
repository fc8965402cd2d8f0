// Keeps the part of a page that has `data-refresh-seconds` up to date. It changes nodes in place,
// so focus, a selection, typed text and an open <details> all stay as they are.

const LIVE = "[data-refresh-seconds]";
const PATIENCE_MS = 30_000;

/** @param {Element} shown @param {Element} fresh */
function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/** @param {ChildNode} shown @param {ChildNode} fresh */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || shown.tagName !== fresh.tagName) {
    shown.replaceWith(fresh);
    return;
  }
  patchAttributes(shown, fresh);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.forEach((child, index) => (index < after.length ? patch(child, after[index]) : child.remove()));
  shown.append(...after.slice(before.length));
}

/** Resolves to whether the page is up to date. @param {Element} live */
async function refresh(live) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  // The session has ended, or what the page shows is gone.
  if (response.redirected || response.status === 404) location.reload();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector(LIVE);
  if (fresh) patch(live, fresh);
  return fresh !== null;
}

const live = document.querySelector(LIVE);
const outdated = document.getElementById("outdated");
while (live && outdated) {
  await new Promise((wake) => setTimeout(wake, Number(live.getAttribute("data-refresh-seconds")) * 1000));
  if (!document.hidden) outdated.hidden = await refresh(live).catch(() => false);
}
