// A small SaaS backend. Run it on each VM, and set CURSOR_FILE on the one that is to follow changes.
// It takes the account from a header; a real one takes it from its own session.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { access, erase, follow, onboard } from "./entitled.js";

/** @param {import("node:http").IncomingMessage} request @returns {Promise<[number, unknown]>} */
async function answer(request) {
  const account = request.headers["x-account"];
  if (typeof account !== "string" || !account) return [401, "Sign in first."];

  switch (`${request.method} ${request.url}`) {
    case "POST /key": {
      const { key, activation_token } = /** @type {any} */ (await json(request));
      const { status, body } = await onboard(account, key, activation_token);
      if (status === 202) return [202, "Your key is being checked."];
      if (body.activation?.oauth_redirect) return [200, { go_to: body.activation.oauth_redirect }];
      if (status !== 200) return [status, body.code];
      if (body.entitled) return [200, "Welcome."];
      return [402, body.activation?.message ?? body.store_message ?? body.store_status];
    }
    case "GET /sso": {
      const known = await access(account);
      if (!known) return [503, "Try again in a moment."];
      const allowed = known.entitlements.some((plan) => plan.sso);
      return allowed ? [200, "Single sign-on."] : [402, "Not in your plan."];
    }
    case "DELETE /account":
      return [await erase(account), null];
    default:
      return [404, null];
  }
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch(() => /** @type {const} */ ([400, null]));
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(JSON.stringify(server.address()));
});

if (process.env.CURSOR_FILE) {
  await follow(
    process.env.CURSOR_FILE,
    (account, event) => console.log(JSON.stringify([account, event])),
    () => console.log("Following from now on."),
  );
}
