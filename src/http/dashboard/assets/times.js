// Writes dates and clock times in the reader's zone. A click or a tap on a time that is not inside a link shows all
// times exactly, and a second click switches back.

/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const STYLES = {
  date: { dateStyle: "medium", timeStyle: "short" },
  clock: { timeStyle: "medium" },
  hour: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  exact: { dateStyle: "medium", timeStyle: "long" },
};
// Use the reader's first English locale, or else British English, because the times stand in English sentences.
const locale = navigator.languages.find((language) => /^en(-[A-Z]{2})?$/.test(language)) ?? "en-GB";
const formats = new Map(Object.entries(STYLES).map(([name, style]) => [name, new Intl.DateTimeFormat(locale, style)]));
let showsExact = false;

/** @param {ParentNode} page */
export function localize(page) {
  for (const time of page.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    // Keep the server's text. A relative time such as "3 minutes ago" is not computed here, because the reader's clock
    // may be wrong.
    time.dataset.words ??= time.textContent ?? "";
    time.textContent = formats.get(showsExact ? "exact" : (time.dataset.style ?? ""))?.format(at) ?? time.dataset.words;
    time.title = formats.get("exact")?.format(at) ?? "";
  }
  // A plot marks its hours with `data-hour`, because SVG has no <time> element.
  for (const label of page.querySelectorAll("[data-hour]")) {
    const hour = formats.get("hour")?.format(new Date(label.getAttribute("data-hour") ?? ""));
    label.textContent = `${hour}${label.getAttribute("data-counts") ?? ""}`;
  }
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLTimeElement) || target.closest("a")) return;
  showsExact = !showsExact;
  document.body.classList.toggle("exact", showsExact);
  localize(document);
});

localize(document);
