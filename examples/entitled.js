// All that a backend needs to talk to entitled. Copy it, and change what you like.
import { readFile, rename, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {{ account: string, entitled: boolean, entitled_until: string | null, entitlements: any[] }} Account */
/** @typedef {"gained" | "changed" | "lost" | "merged"} AccountEvent */

const headers = { authorization: `Bearer ${process.env.ENTITLED_TOKEN}` };
const path = (/** @type {string} */ account) => `accounts/${encodeURIComponent(account)}`;

/** @param {string} method @param {string} route @param {object} [fields] */
async function call(method, route, fields, timeoutMs = 45_000) {
  const request = { method, headers, body: JSON.stringify(fields) };
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    const reply = await fetch(`${process.env.ENTITLED_URL}/v1/${route}`, { ...request, signal });
    return { status: reply.status, body: await reply.json() };
  } catch {
    return { status: 503, body: { code: "unavailable" } };
  }
}

/**
 * After a 202, entitled goes on by itself, and `follow` hears "gained". Pass on no id that a customer typed.
 * @param {string} account @param {string} license_key @param {string} [activation_token]
 */
export function onboard(account, license_key, activation_token) {
  const license = { store: "shop", account, license_key, activate: true, activation_token };
  return call("POST", "licenses", license);
}

/** Null is "do not know", which is no denial. @param {string} account */
export async function access(account) {
  const { status, body } = await call("GET", path(account), undefined, 1000);
  // A proxy may read `x/../victim` as `victim`, so a reply counts only if it names the account.
  return status === 200 && body.account === account ? /** @type {Account} */ (body) : null;
}

/** @param {string} account */
export async function erase(account) {
  // The read shows that the path leads to this account, and not to another.
  return (await access(account)) ? (await call("DELETE", path(account))).status : 503;
}

/**
 * Never returns. After a crash, an event may come twice.
 * @param {string} cursorFile
 * @param {(account: string, event: AccountEvent) => unknown} onEvent
 * @param {() => unknown} onGap changes were missed, so read every account again
 */
export async function follow(cursorFile, onEvent, onGap) {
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
    for (const { account, account_event } of body.data) {
      if (account_event) await onEvent(account, account_event);
    }
    cursor = body.next;
    await writeFile(`${cursorFile}.new`, cursor);
    await rename(`${cursorFile}.new`, cursorFile);
  }
}
