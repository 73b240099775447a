import contextlib

import pytest

from tests.dashboard.office import Visitor


@pytest.fixture
def visitor():
    """Makes visitors: with a key, by a login link, or as a stranger."""
    with contextlib.ExitStack() as stack:

        def make(address, key=None):
            client = stack.enter_context(Visitor(address.partition("/login")[0]))
            if key or "/login" in address:
                (client.post("/login", data=key) if key else client.get(address)).raise_for_status()
            return client

        yield make
