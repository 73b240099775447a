import json
import stat

import pytest

from lib_worker.builtin.intake_mail import IntakeMail
from tests.intake.dovecot import PASSWORD, Account, Dovecot, Relay, letter, serving


def taken(site):
    return sorted(path.read_bytes() for path in site.path("L0/output").glob("*/message.eml"))


def refusal(site):
    result = site.run(code=1)
    return " ".join((result.stdout + result.stderr).split())


def test_each_message_becomes_one_workpiece_whoever_has_read_it(site, account):
    letters = [letter(1, ("a.pdf", b"%PDF\r\n\0")), letter(2, message_id=False), letter(3, message_id=False)]
    account.deliver(*letters[:2], b"Received: by another way\r\n" + letters[0])
    account.deliver(letters[2], flags=r"\Seen")
    account.deliver(letter(4), flags=r"\Deleted")
    site.station("L0", account.step())
    site.run()
    assert taken(site) == sorted(letters)
    assert [path.read_bytes() for path in site.path("L0/output").glob("*/attachments/a.pdf")] == [b"%PDF\r\n\0"]
    assert (account.count("UNSEEN UNDELETED"), account.count("DELETED")) == (0, 1)
    account.deliver(letter(5))
    site.run()
    assert taken(site) == sorted([*letters, letter(5)])
    site.audit()


def test_batches_are_moved_and_too_few_fail_the_run(site, account):
    account.deliver(*map(letter, range(3)))
    site.station("L0", account.step(move_to="Erledigt März", batch_size=2, expect_at_least=2))
    site.run()
    assert (len(taken(site)), account.count("UNSEEN")) == (2, 1)
    assert "at least 2 new messages in INBOX, and found 1" in refusal(site)
    assert (len(taken(site)), account.count(), account.count(folder='"Erledigt M&AOQ-rz"')) == (3, 0, 3)
    with account.client() as client:
        assert b"Erledigt" in client.lsub()[1][0]


def test_a_dry_run_leaves_the_mailbox_alone(site, account):
    account.deliver(letter(1))
    site.station("L0", account.step(move_to="Done"))
    assert "20270115-" in site.fob("steps", "run", "lib-worker:intake_mail", "--station", "L0").stdout
    assert (taken(site), account.count("UNSEEN")) == ([], 1)


def test_a_server_without_move_loses_nothing_of_others(site, account):
    with Dovecot("imap_capability = IMAP4rev1 UIDPLUS") as old:
        account = Account(old)
        account.deliver(letter(1))
        account.deliver(letter(2), flags=r"\Deleted")
        site.station("L0", account.step(move_to="Done", port=old.plain_port, security="starttls"))
        site.run()
        assert taken(site) == [letter(1)]
        assert (account.count(), account.count("DELETED"), account.count(folder="Done")) == (1, 1, 1)


def test_a_changed_uidvalidity_loses_and_doubles_nothing(site, account):
    letters = [letter(n, message_id=n % 2 == 0) for n in range(5)]
    account.deliver(*letters[:3], folder="Bills")
    site.station("L0", account.step(folder="Bills"))
    site.run()
    account.rebuild("Bills", reversed(letters))
    site.run()
    assert taken(site) == sorted(letters)


def test_a_connection_cut_at_each_stage_is_made_again(site, account, dovecot):
    stages = [b"LOGIN", b"SELECT", b"Invoice 1", b"UID STORE", b"UID MOVE", b"Move completed"]

    def cuts(data):
        return bool(stages and stages[0] in data and stages.pop(0))

    letters = [letter(n, message_id=False) for n in range(3)]
    account.deliver(*letters)
    with serving(Relay(dovecot.plain_port, cuts)) as relay:
        site.station("L0", account.step(port=relay.port, security="none", move_to="Done"))
        assert "connection to the mail server failed" in refusal(site)
        assert account.count("UNSEEN") == 3
        site.run()
    assert stages == []
    assert taken(site) == sorted(letters)
    assert (account.count(), account.count(folder="Done")) == (0, 3)
    site.audit()


@pytest.mark.parametrize(("point", "durable"), [("mail.fetched", 0), ("mail.created", 2)])
def test_a_message_is_marked_only_after_its_workpiece_is_durable(site, account, point, durable):
    account.deliver(letter(1), letter(2, message_id=False))
    site.station("L0", account.step(move_to="Done"))
    site.run(code=-9, env={"FOB_FAULT": point})
    assert (len(taken(site)), account.count("UNSEEN")) == (durable, 2)
    site.run()
    assert (len(taken(site)), account.count()) == (2, 0)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"ca_file": None}, "certificate is not trusted"),
        ({"host": "localhost"}, "Hostname mismatch"),
        ({"password": "wrong"}, "failed: The mail server refused to sign in"),
        ({"folder": "Nowhere"}, "Check `folder`, and that this account may change it. Folders: INBOX."),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_touched(site, account, config, cause):
    account.deliver(letter(1))
    site.station("L0", account.step(**config))
    assert cause in refusal(site)
    assert (taken(site), account.count("UNSEEN")) == ([], 1)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"password": ""}, "not empty"),
        ({"folder": "INBOX\r\nA1 LOGOUT"}, "one line"),
        *(({"host": host}, "only a name") for host in ("127.0.0.1:993", "imaps://localhost", "a..b")),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused_before_connecting(config, cause):
    with pytest.raises(ValueError, match=cause):
        IntakeMail(**{"host": "::1", "username": "ap", "password": "secret"} | config)


def test_oauth2_follows_a_refresh_token_that_is_replaced(site, account, dovecot):
    oauth2 = {"token_url": f"{dovecot.provider.url}/token", "client_id": "fob", "refresh_token": "{{env.REFRESH}}"}
    site.env["REFRESH"] = dovecot.provider.grant(account.user)
    site.station("L0", account.step(password=None, oauth2=oauth2))
    for number in 1, 2:
        account.deliver(letter(number))
        site.run()
        assert len(taken(site)) == number
    [kept] = site.root.glob("temp/.worker/oauth2/*.json")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    dovecot.provider.refresh_tokens.clear()
    assert "invalid_grant" in refusal(site)
    everything = b"".join(path.read_bytes() for path in (site.root / "temp").rglob("*") if path.is_file())
    assert not any(token.encode() in everything for token in [site.env["REFRESH"], *dovecot.provider.access_tokens])


def test_oauth2_signs_in_as_an_application(site, account, dovecot):
    oauth2 = {"token_url": f"{dovecot.provider.url}/token", "client_id": account.user, "client_secret": PASSWORD}
    account.deliver(letter(1))
    site.station("L0", account.step(password=None, oauth2=oauth2))
    site.run()
    assert taken(site) == [letter(1)]


def test_the_example_line_keeps_messages_with_a_pdf(site, account, dovecot):
    site.copy_examples()
    [head] = site.root.glob(".orchestrator/stations/ML0*.json")
    head.write_text(json.dumps(json.loads(head.read_text()) | {"is_enabled": True}))
    site.env |= {"IMAP_HOST": "127.0.0.1", "IMAP_PORT": str(dovecot.port), "IMAP_USERNAME": account.user}
    account.deliver(letter(1, ("Invoice.PDF", b"%PDF")), letter(2))
    site.fob("lines", "run", "ML", "--strict", env={"SSL_CERT_FILE": str(dovecot.certificate)})
    assert (len(site.bin("ML1/output")), len(site.bin("ML1/dismissed")), account.count()) == (1, 1, 0)
