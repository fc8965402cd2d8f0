// All that a backend needs to talk to entitled. Copy it, and change what you like.
import { readFile, rename, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {{ entitled: boolean, entitled_until: string | null, entitlements: any[] }} Account */
/** @typedef {{ id: number, account: string | null, account_entitled: boolean | null }} Change */

const urls = (process.env.ENTITLED_URL ?? "").split(",");
const headers = { authorization: `Bearer ${process.env.ENTITLED_TOKEN}` };
const path = (/** @type {string} */ account) => `accounts/${encodeURIComponent(account)}`;
/** @type {Map<string, Account>} */
const lastAnswers = new Map();

/** Tries each instance. @param {string} method @param {string} route @param {object} [fields] */
async function call(method, route, fields, patienceMs = 45_000) {
  for (const url of urls) {
    const request = { method, headers, body: JSON.stringify(fields) };
    const signal = AbortSignal.timeout(patienceMs);
    const reply = await fetch(`${url}/v1/${route}`, { ...request, signal }).catch(() => null);
    const body = reply && reply.status < 500 && (await reply.json().catch(() => null));
    if (body) return { status: reply.status, body };
  }
  return { status: 503, body: { code: "unavailable" } };
}

/** @param {string} account @param {string} license_key @param {object} [more] */
export function onboard(account, license_key, more) {
  return call("POST", "licenses", { ...more, store: "shop", account, license_key, activate: true });
}

/** Null is "do not know", which is no denial. @param {string} account */
export async function access(account) {
  const { status, body } = await call("GET", path(account), undefined, 1000);
  if (status === 200) lastAnswers.set(account, body);
  const last = lastAnswers.get(account);
  const ranOut = last?.entitled_until && Date.parse(last.entitled_until) < Date.now();
  return !last || (status !== 200 && ranOut) ? null : last;
}

/** @param {string} account */
export function erase(account) {
  lastAnswers.delete(account);
  return call("DELETE", path(account));
}

/**
 * Never returns. After a crash, a change may come twice.
 * @param {string} cursorFile
 * @param {(change: Change) => unknown} onChange
 * @param {() => unknown} onGap changes were missed, so read every account again
 */
export async function follow(cursorFile, onChange, onGap) {
  let cursor = await readFile(cursorFile, "utf8").catch(() => "latest");
  for (;;) {
    const wait = cursor === "latest" ? "0s" : "30s";
    const { status, body } = await call("GET", `changes?after=${cursor}&wait=${wait}`);
    if (status !== 200) {
      if (status === 410) cursor = "latest";
      await sleep(1000);
      continue;
    }
    if (cursor === "latest") await onGap();
    for (const change of body.data) await onChange(change);
    cursor = body.next;
    await writeFile(`${cursorFile}.new`, cursor);
    await rename(`${cursorFile}.new`, cursorFile);
  }
}
