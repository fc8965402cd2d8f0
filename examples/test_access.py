"""A backend's own tests, with the fixture from conftest.py. None needs a sleep."""

import entitled
from conftest import Store


def has_access(account: str) -> bool:
    known = entitled.access(account)
    assert known is not None, "entitled gave no answer"
    return known["entitled"]


def test_a_revoked_key_ends_access(store: Store) -> None:
    store.set("KEY-1", status="active")
    entitled.onboard("acme", "KEY-1")
    assert has_access("acme")

    store.set("KEY-1", status="revoked")
    assert not has_access("acme")


def test_an_outage_locks_nobody_out(store: Store) -> None:
    store.set("KEY-1", status="trial")
    entitled.onboard("acme", "KEY-1")

    store.outage(down=True)
    store.set("KEY-1", status="cancelled")
    assert has_access("acme")

    store.outage(down=False)
    assert not has_access("acme")


def test_a_key_that_is_pasted_during_an_outage_is_activated_after_it(store: Store) -> None:
    store.set("KEY-1", status="active", activated=False)
    store.outage(down=True)
    assert entitled.onboard("acme", "KEY-1")[0] == 202

    store.outage(down=False)
    assert has_access("acme")


def test_a_key_serves_one_account(store: Store) -> None:
    store.set("KEY-1", status="active")
    entitled.onboard("acme", "KEY-1")

    status, problem = entitled.onboard("other", "KEY-1")
    assert (status, problem["code"]) == (409, "key_taken")
    assert not has_access("other")
