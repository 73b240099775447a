import pytest

from tests.intake.dovecot import Account, Dovecot


@pytest.fixture(scope="session")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def account(dovecot, site):
    site.write(".env", f"IMAP_PASSWORD='{dovecot.password}'\n")
    return Account(dovecot)
