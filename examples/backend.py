"""A small SaaS backend. Run it on each VM, and set CURSOR_FILE on the one that follows changes.

It takes the account from a header; a real one takes it from its own session.
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from entitled import access, erase, follow, onboard

Reply = tuple[int, object]


def paste_key(account: str, request_body: bytes) -> Reply:
    try:
        given = json.loads(request_body)
        key, activation_token = given["key"], given.get("activation_token")
    except (ValueError, KeyError, TypeError):
        return 400, None
    status, body = onboard(account, key, activation_token)
    if status == 202:
        return 202, "Your key is being checked."
    if status != 200:
        return status, body["code"]
    activation = body["activation"] or {}
    if activation.get("oauth_redirect"):
        return 200, {"go_to": activation["oauth_redirect"]}
    if body["entitled"]:
        return 200, "Welcome."
    return 402, activation.get("message") or body["store_message"] or body["store_status"]


def single_sign_on(account: str) -> Reply:
    known = access(account)
    if known is None:
        return 503, "Try again in a moment."
    allowed = any(isinstance(plan, dict) and plan.get("sso") for plan in known["entitlements"])
    return (200, "Single sign-on.") if allowed else (402, "Not in your plan.")


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> Reply:
        account = self.headers["x-account"]
        if not account:
            return 401, "Sign in first."
        match self.command, self.path:
            case "POST", "/key":
                length = self.headers.get("content-length", "")
                return paste_key(account, self.rfile.read(int(length) if length.isdecimal() else 0))
            case "GET", "/sso":
                return single_sign_on(account)
            case "DELETE", "/account":
                return erase(account), None
            case _:
                return 404, None

    def respond(self) -> None:
        status, body = self.answer()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_DELETE = respond


def say(value: object) -> None:
    print(json.dumps(value, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "3000"))), Handler)
    say({"port": server.server_port})
    if cursor_file := os.environ.get("CURSOR_FILE"):
        Thread(target=server.serve_forever, daemon=True).start()
        follow(
            Path(cursor_file),
            on_event=lambda account, event: say([account, event]),
            on_gap=lambda: print("Following from now on.", flush=True),
        )
    else:
        server.serve_forever()
