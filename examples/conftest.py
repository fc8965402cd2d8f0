"""Runs `entitled dev` for a backend's tests. Copy it beside them, and put `entitled` on PATH."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest


@dataclass
class Store:
    """The simulated store. Each method returns once its effect can be read."""

    url: str
    token: str

    def set(self, key: str, **fields: object) -> None:
        self._call("PUT", f"licenses/{quote(key, safe='')}", fields)

    def outage(self, *, down: bool) -> None:
        self._call("PUT", "outage", {"down": down})

    def reset(self) -> None:
        self._call("POST", "reset")

    def _call(self, method: str, route: str, fields: object = None) -> None:
        body = None if fields is None else json.dumps(fields)
        headers = {"Authorization": f"Bearer {self.token}"}
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, f"/dev/{route}", body, headers)
            reply = connection.getresponse()
            assert reply.status < 300, reply.read().decode()


@pytest.fixture(scope="session")
def entitled_dev() -> Iterator[dict[str, str]]:
    """One `entitled dev` for all tests, as the variables that it has printed."""
    with subprocess.Popen(["entitled", "dev"], stdout=subprocess.PIPE, text=True) as process:
        try:
            variables = {}
            for line in process.stdout or []:
                if line.startswith("# Ready"):
                    break
                name, _, value = line.rstrip("\n").partition("=")
                variables[name] = value
            else:
                pytest.fail("`entitled dev` ended before it was ready; its stderr says why")
            yield variables
        finally:
            process.terminate()


@pytest.fixture
def store(entitled_dev: dict[str, str], monkeypatch: pytest.MonkeyPatch) -> Store:
    """An empty store and an empty entitled, which the environment points to."""
    for name, value in entitled_dev.items():
        monkeypatch.setenv(name, value)
    store = Store(entitled_dev["ENTITLED_URL"], entitled_dev["ENTITLED_TOKEN"])
    store.reset()
    return store
