"""All that a backend needs to talk to entitled. Copy it, and change what you like."""

import json
import os
import time
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal, NoReturn, TypedDict
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

AccountEvent = Literal["gained", "changed", "lost", "merged"]


class Account(TypedDict):
    account: str
    entitled: bool
    entitled_until: str | None
    entitlements: list[Any]


# The token and the keys must not go to a proxy that the environment names.
_opener = build_opener(ProxyHandler({}))


def _call(method: str, route: str, fields: object = None, timeout: float = 45) -> tuple[int, Any]:
    url = f"{os.environ['ENTITLED_URL']}/v1/{route}"
    headers = {"Authorization": f"Bearer {os.environ['ENTITLED_TOKEN']}"}
    body = None if fields is None else json.dumps(fields).encode()
    try:
        try:
            reply = _opener.open(Request(url, body, headers, method=method), timeout=timeout)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, json.load(reply)
    except (OSError, HTTPException, ValueError):
        return 503, {"code": "unavailable"}


def _path(account: str) -> str:
    return f"accounts/{quote(account, safe='')}"


def onboard(account: str, license_key: str, activation_token: str | None = None) -> tuple[int, Any]:
    """After a 202, entitled goes on by itself, and `follow` hears "gained".

    Pass on no id that a customer typed.
    """
    fields = {"store": "shop", "account": account, "license_key": license_key, "activate": True}
    return _call("POST", "licenses", fields | {"activation_token": activation_token})


def access(account: str) -> Account | None:
    """None is "do not know", which is no denial."""
    status, body = _call("GET", _path(account), timeout=1)
    # A proxy may read `x/../victim` as `victim`, so a reply counts only if it names the account.
    return body if status == 200 and body.get("account") == account else None


def erase(account: str) -> int:
    # The read shows that the path leads to this account, and not to another.
    return _call("DELETE", _path(account))[0] if access(account) else 503


def follow(
    cursor_file: Path,
    on_event: Callable[[str, AccountEvent], object],
    on_gap: Callable[[], object],
) -> NoReturn:
    """After a crash, an event may come twice.

    `on_gap` is called when changes were missed, so it should read every account again.
    """
    cursor = cursor_file.read_text() if cursor_file.exists() else "latest"
    while True:
        wait = "0s" if cursor == "latest" else "30s"
        status, body = _call("GET", f"changes?after={cursor}&wait={wait}")
        if status != 200:
            if status == 410:
                cursor = "latest"
            time.sleep(1)
            continue
        if cursor == "latest":
            on_gap()
        for change in body["data"]:
            if change["account_event"]:
                on_event(change["account"], change["account_event"])
        cursor = body["next"]
        draft = Path(f"{cursor_file}.new")
        draft.write_text(cursor)
        draft.replace(cursor_file)
