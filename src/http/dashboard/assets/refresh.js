// Keeps the `#live` element up to date, and shows a warning when a refresh fails. Nodes are changed in place, so focus,
// a selection, typed text and an open <details> all stay as they are. A node that is only sometimes on the page needs
// an id, or else it may be mistaken for its neighbour.

import { localize } from "./times.js";

const PATIENCE_MS = 10_000;
/**
 * The page is not patched for this long after a form is sent. A second click then sends the same nonce, so the form's
 * work is done only once.
 */
const SENDING_MS = 5_000;

/** @returns {HTMLInputElement | null} */
function note() {
  return document.querySelector("[name=note]");
}

/** @param {Element} element @param {string} attribute */
function isTheUsers(element, attribute) {
  // While the note field has text, the override form keeps its old fingerprint. The server then refuses the form if the
  // customer's licenses have changed since the reader began to type.
  if (element.matches("#set-override [name=seen]")) return Boolean(note()?.value);
  return attribute === "open" || attribute === "selected" || (attribute === "value" && element.matches("input:not([type=hidden])"));
}

/** @param {Node | null} node */
function idOf(node) {
  return node instanceof Element ? node.id : "";
}

/** @param {ChildNode} shown @param {ChildNode} fresh */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (isTheUsers(shown, name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const left = [...shown.childNodes];
  for (const wanted of [...fresh.childNodes]) {
    const place = left.findIndex((node, index) => idOf(node) === idOf(wanted) && node.nodeName === wanted.nodeName && (idOf(node) || !index));
    if (place < 0) {
      shown.insertBefore(wanted, left[0] ?? null);
      continue;
    }
    left.splice(0, place).forEach((passed) => passed.remove());
    left.splice(0, 1).forEach((match) => patch(match, wanted));
  }
  left.forEach((passed) => passed.remove());
}

const live = document.getElementById("live");
const address = live?.dataset.address ?? location.href;
let sentAt = -SENDING_MS;

/** @param {Document} page */
function signedInAs(page) {
  return page.querySelector(".who small")?.textContent;
}

/** Fetches the page again and updates what is shown. Resolves to the id of the warning to show, if any. */
async function refresh() {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!live) return response.ok ? location.replace(response.url) : undefined;
  if (response.redirected) return "signed-out";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) return response.status === 404 ? "gone" : "outdated";
  if (performance.now() - sentAt < SENDING_MS) return;
  // Reload if someone else has signed in from another tab, so that the new user does not find what was typed here.
  if (signedInAs(page) !== signedInAs(document)) return location.reload();
  localize(fresh);
  patch(live, fresh);
  // The CSRF token differs after a new sign-in, so the forms need the new token.
  const csrf = page.querySelector("[name=csrf]")?.getAttribute("value") ?? "";
  document.querySelectorAll("[name=csrf]").forEach((field) => field.setAttribute("value", csrf));
}

// What is typed into the override form is saved as a draft. The draft survives a reload, an error and the sending of
// the page's other forms, and is dropped when the session ends.
const override = () => /** @type {HTMLFormElement | null} */ (document.querySelector("form#set-override"));
const length = () => /** @type {HTMLSelectElement | null} */ (document.querySelector("[name=for]"));
const draftName = `draft ${address.replace(/\?$/, "")}`;

addEventListener("input", () => {
  if (override()) sessionStorage.setItem(draftName, JSON.stringify([note()?.value, length()?.value]));
});

addEventListener("submit", (event) => {
  if (!(event.target instanceof Element)) return;
  // While the page is marked as out of date, the forms in `#live` are not sent, because a failed request would lose
  // what was typed.
  if (live?.classList.contains("old") && live.contains(event.target)) {
    document.getElementById("unsent")?.removeAttribute("hidden");
    return event.preventDefault();
  }
  sentAt = performance.now();
  if (event.target === override()) sessionStorage.setItem("sent", draftName);
  if (event.target.matches(".who")) sessionStorage.clear();
});

// Clear the drafts if they belong to another session, which is recognized by its CSRF token. Each tab has its own
// `sessionStorage`, so a sign-out in another tab cannot clear this tab's drafts.
const session = document.querySelector("[name=csrf]")?.getAttribute("value");
if (session && sessionStorage.getItem("session") !== session) {
  sessionStorage.clear();
  sessionStorage.setItem("session", session);
}
if (live && !document.getElementById("refusal")) sessionStorage.removeItem(sessionStorage.getItem("sent") ?? "");
sessionStorage.removeItem("sent");
const [typed, chosen] = JSON.parse(sessionStorage.getItem(draftName) ?? "[]");
if (typed) note()?.setAttribute("value", typed);
for (const option of length()?.options ?? []) option.selected ||= option.value === chosen;

// This page may be the response to a form. Replace its history entry, so that Back or Reload does not send that form
// again.
if (live) history.replaceState(null, "", address + location.hash);

while (live ? live.dataset.seconds !== "0" : document.getElementById("retrying")) {
  await new Promise((wake) => {
    setTimeout(wake, Number(live?.dataset.seconds ?? 2) * 1000);
    document.onvisibilitychange = wake;
  });
  if (document.hidden) continue;
  const warning = await refresh().catch(() => "outdated");
  document.querySelectorAll("#warnings > *").forEach((line) => {
    if (line.id !== "unsent" || !warning) line.toggleAttribute("hidden", line.id !== warning);
  });
  live?.classList.toggle("old", Boolean(warning));
}
