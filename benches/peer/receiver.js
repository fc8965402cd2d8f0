// The receiver that a team would otherwise build, with graphile-worker at its best: `addJobs`
// batches at ingest, a local queue and batched completion. A job reads the key, calls the store and
// writes the cache. It prints its address, then obeys lines on standard input until that closes:
// `resume CONCURRENCY` and `pause`.

import { Buffer } from "node:buffer";
import { createHmac, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import process from "node:process";
import { createInterface } from "node:readline";
import { URL } from "node:url";
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import pg from "pg";
import { Pool } from "undici";

/** @typedef {{event_id: string, data: {license_id: number}}} Event */

const [connectionString, validateUrl, authorityFile, secret] = process.argv.slice(2);
const endpoint = new URL(validateUrl);
const store = new Pool(endpoint.origin, { connect: { ca: readFileSync(authorityFile) } });
const pgPool = new pg.Pool({ connectionString, max: 32, idleTimeoutMillis: 0 });
pgPool.on("error", fail).on("connect", (client) => client.on("error", fail));
// A line for every finished job would slow it.
const logger = new Logger(() => (level, message) => {
  if (level === "error") process.stderr.write(`${message}\n`);
});
const queue = await makeWorkerUtils({ pgPool, logger });
await queue.migrate();

/** @type {{event: Event, answer: (status: number) => void}[]} */
let waiting = [];
let committing = false;

/** @param {Error} error */
function fail(error) {
  throw error;
}

/** Deliveries that arrive during one commit share the next. */
async function commitWaiting() {
  committing = true;
  while (waiting.length > 0) {
    const batch = waiting;
    waiting = [];
    const jobs = batch.map(({ event }) => ({ identifier: "revalidate", payload: event, jobKey: event.event_id }));
    const status = await queue.addJobs(jobs).then(
      () => 200,
      () => 500,
    );
    for (const { answer } of batch) answer(status);
  }
  committing = false;
}

/**
 * @param {Buffer} body
 * @param {string} signature
 * @param {(status: number) => void} answer
 */
function receive(body, signature, answer) {
  const expected = Buffer.from(`sha256=${createHmac("sha256", secret).update(body).digest("hex")}`);
  const claimed = Buffer.from(signature);
  if (claimed.length !== expected.length || !timingSafeEqual(claimed, expected)) return answer(401);
  try {
    waiting.push({ event: JSON.parse(body.toString()), answer });
  } catch {
    return answer(400);
  }
  if (!committing) void commitWaiting();
}

/** @param {unknown} payload */
async function revalidate(payload) {
  const id = /** @type {Event} */ (payload).data.license_id;
  const { rows } = await pgPool.query({
    name: "key",
    text: "SELECT license_key FROM peer_licenses WHERE license_id = $1",
    values: [id],
  });
  const { statusCode, body } = await store.request({
    method: "POST",
    path: endpoint.pathname,
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ license_key: rows[0].license_key, domain: "app.example.com", installation_id: "install-1" }),
  });
  const verdict = /** @type {Record<string, unknown>} */ (await body.json());
  if (statusCode !== 200) throw new Error(`the store answered ${statusCode}`);
  await pgPool.query({
    name: "verdict",
    text: `UPDATE peer_licenses SET valid = $2, store_status = $3, expires_at = $4, entitlements = $5,
           verified_at = now() WHERE license_id = $1`,
    values: [id, verdict.valid, verdict.status, verdict.expires_at, verdict.entitlements],
  });
}

/** @param {number} concurrentJobs */
function startWorker(concurrentJobs) {
  const worker = { concurrentJobs, localQueue: { size: 500 }, completeJobBatchDelay: 10, failJobBatchDelay: 10 };
  return run({ pgPool, logger, noHandleSignals: true, crontab: "", taskList: { revalidate }, preset: { worker } });
}

const server = createServer((request, response) => {
  /** @type {Buffer[]} */
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () =>
    receive(Buffer.concat(chunks), String(request.headers["x-woonoow-signature"]), (status) => {
      response.writeHead(status, { "content-length": 0 }).end();
    }),
  );
});
await once(server.listen(0, "127.0.0.1"), "listening");
process.stdout.write(`127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}\n`);

let runner;
for await (const line of createInterface({ input: process.stdin })) {
  const [command, concurrency] = line.split(" ");
  await runner?.stop();
  runner = command === "resume" ? await startWorker(Number(concurrency)) : undefined;
  process.stdout.write("ok\n");
}
process.exit();
