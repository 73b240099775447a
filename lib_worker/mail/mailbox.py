"""One connection to one IMAP folder."""

import contextlib
import imaplib
import ssl
from collections.abc import Iterator
from pathlib import Path

import imap_tools
from imap_tools.errors import UnexpectedCommandStatusError
from imap_tools.utils import encode_folder

from lib_worker.errors import FobError
from lib_worker.mail import oauth2
from lib_worker.mail.account import Account
from lib_worker.terminal import some

SILENCE_SECONDS = 60


class Dropped(FobError):
    """The connection was lost; another may work."""


class Refused(FobError):
    """The server answered a command with no."""


@contextlib.contextmanager
def _doing(what: str, fix: str = "") -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise FobError(
            f"The mail server's certificate is not trusted ({error.verify_message}). "
            "Check `host`, or name your own authority's certificate in `ca_file`."
        ) from None
    except (imaplib.IMAP4.abort, OSError) as error:
        raise Dropped(
            f"The connection to the mail server failed while trying to {what} ({error}). "
            "Check the network, `host`, `port` and `security`."
        ) from None
    except (imaplib.IMAP4.error, UnexpectedCommandStatusError) as error:
        answer = error.command_result[1][-1] if isinstance(error, UnexpectedCommandStatusError) else error.args[0]
        text = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
        raise Refused(f"The mail server refused to {what} ({text}). {fix}".rstrip()) from None


def _trust(ca_file: str | None) -> ssl.SSLContext:
    trust = ssl.create_default_context()
    if ca_file:
        try:
            trust.load_verify_locations(ca_file)
        except OSError as error:
            raise FobError(f"ca_file: {ca_file} cannot be read as a PEM certificate ({error}).") from None
    return trust


class Mailbox:
    """imap-tools' own `flag` and `move` expunge the whole folder, so those commands are sent directly."""

    def __init__(self, account: Account, tokens: Path, *, read_only: bool) -> None:
        self._move_to = account.move_to
        trust = _trust(account.ca_file)
        token = oauth2.access_token(account.oauth2, tokens, trust) if account.oauth2 else None
        with _doing("connect", "Check `port` and `security`."):
            self._box: imap_tools.BaseMailBox
            if account.security == "none":
                self._box = imap_tools.MailBoxUnencrypted(*account.address, SILENCE_SECONDS)
            else:
                kind = imap_tools.MailBox if account.security == "tls" else imap_tools.MailBoxStartTls
                self._box = kind(*account.address, SILENCE_SECONDS, ssl_context=trust)
        try:
            self._sign_in(account, token)
            self.uidvalidity = self._open(account.folder, read_only)
        except BaseException:
            self.close()
            raise

    def _sign_in(self, account: Account, token: str | None) -> None:
        password = account.password or ""
        with _doing("sign in", f"Check `username` and `{'oauth2' if token else 'password'}`."):
            if token:
                self._box.xoauth2(account.username, token, None)
            elif (account.username + password).isascii():
                self._box.login(account.username, password, None)
            else:
                self._box.login_utf8(account.username, password, None)
            # Servers name most of what they can do only after the sign-in.
            self._capabilities = (self._box.client.capability()[1][-1] or b"").upper().split()

    def _open(self, folder: str, read_only: bool) -> str:
        try:
            if self._move_to and not read_only:
                self._provide(self._move_to)
            with _doing(f"open the folder {folder!r}", "Check `folder`, and that this account may change it."):
                self._box.folder.set(folder, readonly=read_only)
                return (self._box.client.response("UIDVALIDITY")[1][-1] or b"").decode()
        except Refused as refusal:  # servers spell a folder's path in their own ways
            with _doing("list the folders"):
                known = sorted(each.name for each in self._box.folder.list())
            raise Refused(f"{refusal} Folders: {some(known, 20)}.") from None

    def _provide(self, folder: str) -> None:
        name = encode_folder(folder).decode()
        with _doing(f"make the folder {folder!r}", "Check `move_to`."):
            if self._box.client.status(name, "(MESSAGES)")[0] != "OK":
                self._box.folder.create(folder)
                self._box.client.subscribe(name)  # many mail programs show no other folders

    def close(self) -> None:
        with contextlib.suppress(imaplib.IMAP4.error, OSError):
            self._box.client.logout()
        with contextlib.suppress(OSError):
            self._box.client.shutdown()

    def uids(self, criteria: str = "") -> list[int]:
        """The messages that nobody has deleted, oldest first."""
        with _doing("list the messages"):
            return sorted(map(int, self._box.uids(f"UNDELETED {criteria}".strip(), charset=None)))

    def _command(self, *words: str) -> list[object]:
        result = self._box.client.uid(*words)
        if result[0] != "OK":
            raise UnexpectedCommandStatusError(result, "OK")
        return list(result[1])

    def fetch(self, uid: int) -> bytes | None:
        """A message byte for byte, and still unread; None if it has gone."""
        with _doing(f"hand over message {uid}"):
            parts = self._command("FETCH", str(uid), "(BODY.PEEK[])")
        return next((part[1] for part in parts if isinstance(part, tuple)), None)

    def put_away(self, uids: list[int]) -> None:
        """Mark messages as read, and move them if `move_to` is set."""
        chosen = ",".join(map(str, uids))
        with _doing("mark or move the messages", "Check `move_to`, and that this account may change both folders."):
            self._command("STORE", chosen, "+FLAGS.SILENT", r"(\Seen)")
            if not self._move_to:
                return
            target = encode_folder(self._move_to).decode()
            if b"MOVE" in self._capabilities:
                self._command("MOVE", chosen, target)
                return
            self._command("COPY", chosen, target)
            self._command("STORE", chosen, "+FLAGS.SILENT", r"(\Deleted)")
            if b"UIDPLUS" in self._capabilities:
                self._command("EXPUNGE", chosen)
